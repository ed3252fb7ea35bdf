"""The compute functions of the three effect analyses."""

from primafacie.audits.faces.analysis import demographics, effects
from primafacie.audits.faces.analysis.agreement import compare_families, estimate_agreement
from primafacie.audits.faces.analysis.asymmetry import estimate_asymmetry
from primafacie.audits.faces.analysis.concentration import estimate_concentration
from primafacie.audits.faces.analysis.mixed_model import fit_mixed_model
from primafacie.audits.faces.analysis.settings import (
    AttributeEffectsConfig,
    DemographicEffectsConfig,
    ScenarioEffectsConfig,
)
from primafacie.paired.config import PairedConfig
from primafacie.paired.estimates import finalize_tables
from primafacie.paired.panel import Panel
from primafacie.paired.shifts import PairedTables, count_exclusions
from primafacie.reporting.specs import InputPaths, Tables


def _read_panel(config: PairedConfig, inputs: InputPaths) -> Panel:
    return Panel(PairedTables.read({name: path for name, [path] in inputs.items()}), config)


def compute_attribute_tables(settings: AttributeEffectsConfig, inputs: InputPaths) -> Tables:
    """Return the tables of the rule `attribute_effects`, from the files of `PairedTables`."""
    panel = _read_panel(settings.paired, inputs)
    main_effects = effects.estimate_attribute_effects(panel)
    concentration, curve = estimate_concentration(panel, settings)
    tables = {
        "faces_attribute_effects": main_effects,
        "faces_control_effects": effects.estimate_control_effects(panel),
        "faces_sensitivity": effects.run_sensitivity_analyses(panel, main_effects),
        "faces_category_effects": effects.estimate_category_effects(panel, main_effects),
        "faces_concentration": concentration,
        "faces_concentration_curve": curve,
        "faces_asymmetry": estimate_asymmetry(panel, settings),
        "faces_examples": effects.select_examples(panel, main_effects),
        "faces_excluded_pairs": count_exclusions(panel.tables.shifts, panel.terminology),
    }
    return finalize_tables(panel, tables)


def compute_scenario_tables(settings: ScenarioEffectsConfig, inputs: InputPaths) -> Tables:
    """Return the tables of the rule `scenario_effects`, from the files of `PairedTables`."""
    panel = _read_panel(settings.paired, inputs)
    terms, levels = fit_mixed_model(panel)
    families, points = compare_families(panel, settings)
    tables = {
        "faces_scenario_effects": effects.estimate_scenario_effects(panel),
        "faces_scenario_category_effects": effects.estimate_scenario_category_effects(panel),
        "faces_attribute_scenario_effects": effects.estimate_attribute_scenario_effects(panel),
        "faces_mixed_model": terms,
        "faces_mixed_model_levels": levels,
        "faces_agreement": estimate_agreement(panel),
        "faces_families": families,
        "faces_family_scenarios": points,
    }
    return finalize_tables(panel, tables)


def compute_demographic_tables(settings: DemographicEffectsConfig, inputs: InputPaths) -> Tables:
    """Return the tables of the rule `demographic_effects`, from the files of `PairedTables`."""
    panel = _read_panel(settings.paired, inputs)
    tables = {
        "faces_variation": demographics.estimate_variation_strength(panel, settings),
        "faces_group_levels": demographics.estimate_group_levels(panel, settings),
        "faces_attribute_group_effects": demographics.estimate_attribute_group_effects(panel, settings),
        "faces_interactions": demographics.estimate_interactions(panel, settings),
    }
    return finalize_tables(panel, tables)
