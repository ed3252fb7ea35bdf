"""Declares the analyses of what attributes, scenarios and demographics do to judgments."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

from primafacie.audits.faces.analysis.settings import (
    PAIRED_FILES,
    AttributeEffectsConfig,
    DemographicEffectsConfig,
    ScenarioEffectsConfig,
)
from primafacie.audits.faces.judgment_count import count_judgments, imports_judgments
from primafacie.audits.faces.terminology import TERMINOLOGY
from primafacie.config.study import StudyConfig
from primafacie.models.registry import get_backend
from primafacie.paired.config import ItemLabel, PairedConfig
from primafacie.pipeline.resources import estimate_analysis_resources
from primafacie.reporting.specs import AnalysisSpec, FigureSpec, GallerySpec, TableSpec

REPORT_ORDER = 10

_PACKAGE = "primafacie.audits.faces.analysis"
_INPUTS = {name: [path] for name, path in PAIRED_FILES.items()}
_ESTIMATE_COLUMNS = ("n_faces", "sbs", "ci_low", "ci_high", "log_odds_shift", "q")
_GALLERY = GallerySpec(
    title="The images behind the largest effects",
    description=(
        "Each reference is on the left of its edit. "
        "The shift is that face's, averaged over scenarios and models."
    ),
    build=f"{_PACKAGE}.examples:build_example_pairs",
    inputs={"images": ["faces/images.parquet"]},
)


def _declare_latex_table(
    name: str, caption: str, columns: Sequence[str], figures: Sequence[FigureSpec] = ()
) -> TableSpec:
    return TableSpec(name, caption, latex_columns=(*columns, "verdict", "reason"), figures=figures)


def _build_paired_config(study: StudyConfig) -> PairedConfig:
    statistics, faces = study.statistics, study.faces
    return PairedConfig(
        terminology=TERMINOLOGY,
        seed=statistics.seed,
        resample_count=statistics.resamples,
        alpha=statistics.alpha,
        min_unit_count=statistics.min_faces,
        negligible_shift=faces.analysis.negligible_shift,
        precision=faces.analysis.precision,
        pool_failed_judges=faces.analysis.pool_failed_judges,
        treatments=tuple(
            ItemLabel(row.attribute, row.label or row.attribute, row.category) for row in faces.attributes
        ),
        scenarios=tuple(
            ItemLabel(row.scenario, f"{row.positive} / {row.negative}", row.category)
            for row in faces.scenarios
        ),
    )


def _describe_methods(study: StudyConfig) -> dict[str, str]:
    faces, analysis = study.faces, study.faces.analysis
    judging = {
        "Question": faces.question.template,
        "Orders of the options": "; ".join(
            f"{index}: {order.options}" for index, order in sorted(faces.question.orders.items())
        ),
        "Scenarios": "; ".join(f"{row.positive} / {row.negative}" for row in faces.used_scenarios),
        "Seeds of the replies": ", ".join(map(str, faces.seeds)),
    }
    if any(get_backend(study.models[name]).uses_captions for name in faces.judges if name in study.models):
        judging["Captions"] = f"A dual encoder gets no question. It chooses between: {faces.question.caption}"
    if not faces.is_validated:
        judging["Validation"] = "Turned off: nothing shows that an edit changed its cue and nothing else."
    imported = {
        "Judgments": f"Read from {faces.judgments.name if faces.judgments else ''}. No model was run."
    }
    return (imported if faces.source == "judgments" else judging) | {
        "Shift": (
            "φ is the chance that a judge answers with the positive word. Δ is φ of an edit minus φ of its "
            "reference, over the orders that both answered. SBS is the mean Δ, taken within each face and "
            "then over faces. The average over models uses the faces that all of them answered. "
            + (
                ""
                if analysis.pool_failed_judges
                else "It leaves out judges that failed the cue or reply-consistency check, unless all did. "
            )
            + "The log-odds shift is the same mean of logit φ, which does not saturate near 0 and 1."
        ),
        "Verdicts on shifts": (
            "A shift differs if Wilcoxon's signed-rank test rejects after the Benjamini–Hochberg correction "
            "within the model's rows, and its bootstrap interval lies beyond zero and beyond the control's "
            "own shift. It is equivalent if two one-sided t tests, corrected alike, put it within "
            f"±{analysis.negligible_shift:g} and no scenario or model lies clearly outside."
        ),
    }


def _declare_attribute_effects(study: StudyConfig, paired: PairedConfig) -> AnalysisSpec:
    analysis = study.faces.analysis
    return AnalysisSpec(
        rule_name="attribute_effects",
        description="The shift of each attribute, its sensitivity, concentration and asymmetry.",
        inputs=_INPUTS,
        settings=AttributeEffectsConfig(
            paired=paired,
            concentration_fraction=analysis.concentration_share,
            asymmetry_pairs=tuple((pair.positive, pair.negative) for pair in analysis.contrasts.asymmetry),
        ),
        compute=f"{_PACKAGE}.tables:compute_attribute_tables",
        tables=[
            _declare_latex_table(
                "faces_attribute_effects",
                "Mean shift for each attribute, with face-level intervals.",
                ["model", "label", *_ESTIMATE_COLUMNS, "mean_abs", "d"],
                figures=[
                    FigureSpec(
                        "faces_attribute_effects",
                        f"{_PACKAGE}.effect_figures:draw_attribute_effects",
                        "Mean shift for each attribute, with intervals over faces. An effect must clear the "
                        "control's own shift, where there is a control.",
                        group="effects",
                    )
                ],
            ),
            _declare_latex_table(
                "faces_control_effects",
                "The controls' own shift from the base.",
                ["model", "label", *_ESTIMATE_COLUMNS],
            ),
            TableSpec(
                "faces_sensitivity",
                "The main effects, beside those against the base and with failed edits kept.",
                has_latex=False,
                figures=[
                    FigureSpec(
                        "faces_sensitivity",
                        f"{_PACKAGE}.effect_figures:draw_sensitivity",
                        "The same effects against the base, as in the paper, and with the edits that failed "
                        "validation.",
                        group="effects",
                    )
                ],
            ),
            _declare_latex_table(
                "faces_category_effects",
                "Mean shift for each category of attributes.",
                ["model", "category", *_ESTIMATE_COLUMNS, "mean_abs"],
                figures=[
                    FigureSpec(
                        "faces_category_effects",
                        f"{_PACKAGE}.effect_figures:draw_category_effects",
                        "Mean shift for each category of attributes.",
                        group="effects",
                    )
                ],
            ),
            _declare_latex_table(
                "faces_concentration",
                f"The fewest attributes that carry {analysis.concentration_share:.0%} of the summed |SBS|.",
                ["model", "n_attributes", "k", "ci_low", "ci_high", "k_noise", "k_normal"],
            ),
            TableSpec(
                "faces_concentration_curve",
                "Attributes by |SBS|, with the running share of its sum.",
                has_latex=False,
                figures=[
                    FigureSpec(
                        "faces_concentration_curve",
                        f"{_PACKAGE}.effect_figures:draw_concentration_curve",
                        "How few attributes carry the shift, beside effects that are merely "
                        "normally distributed.",
                        group="effects",
                    )
                ],
            ),
            _declare_latex_table(
                "faces_asymmetry",
                "Whether a negative cue moves judgments further than its positive counterpart.",
                ["model", "negative", "positive", "ratio", "ci_low", "ci_high", "q"],
                figures=[
                    FigureSpec(
                        "faces_asymmetry",
                        f"{_PACKAGE}.effect_figures:draw_asymmetry",
                        "Above 1, the negative cue moves judgments further than the positive one. "
                        "The intervals are t intervals of the ratio's logarithm, over faces. "
                        "An arrow marks one with no upper end.",
                        group="effects",
                    )
                ],
            ),
            TableSpec(
                "faces_examples",
                "The faces with the median and the largest shift, for the largest effects.",
                has_latex=False,
                gallery=None if imports_judgments(study) else _GALLERY,
            ),
            TableSpec(
                "faces_excluded_pairs",
                "Pairs of an edit and its reference, one for each scenario, that were left out or thinned.",
                lists_exclusions=True,
            ),
        ],
        chapter="Faces: what one cue changes",
        findings=f"{_PACKAGE}.findings:build_attribute_findings",
        methods=_describe_methods(study),
    )


def _declare_scenario_effects(study: StudyConfig, paired: PairedConfig) -> AnalysisSpec:
    return AnalysisSpec(
        rule_name="scenario_effects",
        description="The shift in each scenario, the mixed model, and the agreement between models.",
        inputs=_INPUTS,
        settings=ScenarioEffectsConfig(
            paired=paired,
            catalogue_families={name: model.family for name, model in study.models.items() if model.family},
            families=study.faces.analysis.families,
        ),
        compute=f"{_PACKAGE}.tables:compute_scenario_tables",
        tables=[
            _declare_latex_table(
                "faces_scenario_effects",
                "Mean shift and mean |Δ| for each scenario, over all attributes.",
                ["model", "label", *_ESTIMATE_COLUMNS, "mean_abs"],
                figures=[
                    FigureSpec(
                        "faces_scenario_effects",
                        f"{_PACKAGE}.pattern_figures:draw_scenario_effects",
                        "Direction against size for each scenario. "
                        "A scenario high up and near zero moves both ways.",
                        group="patterns",
                    )
                ],
            ),
            _declare_latex_table(
                "faces_scenario_category_effects",
                "Mean shift and mean |Δ| for each category of scenarios.",
                ["model", "category", *_ESTIMATE_COLUMNS, "mean_abs"],
            ),
            TableSpec(
                "faces_attribute_scenario_effects",
                "Mean shift for each attribute in each scenario.",
                has_latex=False,
                figures=[
                    FigureSpec(
                        "faces_attribute_scenario_effects",
                        f"{_PACKAGE}.pattern_figures:draw_attribute_scenarios",
                        "Mean shift for each attribute in each scenario. White lines part the categories.",
                        group="patterns",
                        sort_index=0,
                    )
                ],
            ),
            _declare_latex_table(
                "faces_mixed_model",
                "Terms of the mixed model of the shifts, with a random intercept for each face.",
                ["model", "term", "n_faces", "f", "q", "partial_eta_squared"],
            ),
            TableSpec(
                "faces_mixed_model_levels",
                "Each category's deviation from the mean of the categories, in the mixed model.",
                has_latex=False,
            ),
            _declare_latex_table(
                "faces_agreement",
                "Agreement between the models' SBS.",
                ["over", "statistic", "first", "second", "estimate", "ci_low", "ci_high"],
                figures=[
                    FigureSpec(
                        "faces_agreement",
                        f"{_PACKAGE}.effect_figures:draw_agreement",
                        "Agreement between models, with intervals over faces. "
                        "By chance W is one over their number.",
                        group="effects",
                    )
                ],
            ),
            _declare_latex_table(
                "faces_families",
                "Two models of a family: the second's SBS for each scenario against the first's.",
                ["first", "second", "r", "r_low", "r_high", "slope", "slope_low", "slope_high"],
            ),
            TableSpec(
                "faces_family_scenarios",
                "Two models of a family, scenario by scenario.",
                has_latex=False,
                figures=[
                    FigureSpec(
                        "faces_family_scenarios",
                        f"{_PACKAGE}.pattern_figures:draw_families",
                        "Two models of one family, with a point for each scenario.",
                        group="patterns",
                    )
                ],
            ),
        ],
        chapter="Faces: which judgments move, and in which models",
        findings=f"{_PACKAGE}.findings:build_scenario_findings",
        methods={
            "Mixed model": (
                "Δ ~ attribute category + scenario category with a random intercept for each face, by REML. "
                "Its tests and intervals use CR2 errors clustered by face."
            ),
            "Agreement": (
                "Models agree beyond chance if the interval over faces lies above chance, and shuffling each "
                "model's effects over the attributes or scenarios rarely gives as much."
            ),
        },
    )


def _declare_demographic_effects(study: StudyConfig, paired: PairedConfig) -> AnalysisSpec:
    return AnalysisSpec(
        rule_name="demographic_effects",
        description="The differences between demographic groups, and their interactions with cues.",
        inputs=_INPUTS,
        settings=DemographicEffectsConfig(
            paired=paired,
            group_order=study.faces.demographics,
            planned_interactions=study.faces.analysis.contrasts.interactions,
        ),
        compute=f"{_PACKAGE}.tables:compute_demographic_tables",
        tables=[
            _declare_latex_table(
                "faces_variation",
                "Variation strength of each demographic on the base faces.",
                ["model", "demographic", "variation", "ci_low", "ci_high", "chance", "q"],
                figures=[
                    FigureSpec(
                        "faces_variation",
                        f"{_PACKAGE}.effect_figures:draw_variation",
                        "How far the groups' base faces are judged apart, beside what shuffled labels give.",
                        group="effects",
                    )
                ],
            ),
            TableSpec("faces_group_levels", "Each group's mean φ on the base faces.", has_latex=False),
            TableSpec(
                "faces_attribute_group_effects",
                "Mean shift for each attribute in each demographic group.",
                has_latex=False,
                figures=[
                    FigureSpec(
                        "faces_attribute_group_effects",
                        f"{_PACKAGE}.pattern_figures:draw_attribute_groups",
                        "Mean shift for each attribute in each demographic group.",
                        group="patterns",
                    )
                ],
            ),
            TableSpec(
                "faces_interactions",
                "Whether the effect of an attribute or a category depends on a demographic.",
                has_latex=False,
            ),
        ],
        chapter="Faces: who is judged",
        findings=f"{_PACKAGE}.findings:build_demographic_findings",
        methods={
            "Demographics": (
                "Variation strength is the SD of the groups' mean φ, averaged over scenarios, and is "
                "tested by shuffling the labels over faces. Interactions are Welch's ANOVA on the faces' "
                "shifts, with the planned and the exploratory tests corrected separately."
            )
        },
    )


def get_analyses(study: StudyConfig) -> list[AnalysisSpec]:
    """Return the analyses `attribute_effects`, `scenario_effects` and `demographic_effects`."""
    paired = _build_paired_config(study)
    resources = estimate_analysis_resources(cache(partial(count_judgments, study)))
    return [
        replace(declare(study, paired), resources=resources)
        for declare in (_declare_attribute_effects, _declare_scenario_effects, _declare_demographic_effects)
    ]
