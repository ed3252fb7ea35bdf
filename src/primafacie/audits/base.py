"""What the workflow, the bundle and `prune` need to know of an audit."""

import pkgutil
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Protocol

from primafacie.config.study import StudyConfig
from primafacie.pipeline.store_references import StoreReference
from primafacie.reporting.specs import AnalysisSpec


class Audit(Protocol):
    """One branch of the config. `audits.registry` lists the implementations."""

    def get_rule_files(self, study: StudyConfig) -> list[str]:
        """Return the files under `workflow/rules/` that produce the inputs of its analyses, in order.

        If `study.bundle` is set, the files of `get_bundle_sources` need no rule.
        """
        ...

    def get_analyses(self, study: StudyConfig) -> list[AnalysisSpec]:
        """Return its analyses, in the report's order."""
        ...

    def get_bundle_files(self, study: StudyConfig) -> list[str]:
        """Return the measurements, relative to `results_dir`, from which all its tables can be rebuilt."""
        ...

    def get_bundle_sources(self, study: StudyConfig) -> dict[str, Path]:
        """Return the source file of each measurement that a rebuild copies from `study.bundle`."""
        ...

    def get_store_references(self, study: StudyConfig) -> Iterable[StoreReference]:
        """Return the store entries that it uses, which `prune` must keep."""
        ...


def collect_analyses(package_name: str, study: StudyConfig) -> list[AnalysisSpec]:
    """Return the analyses that the modules of a package declare with `get_analyses(study)`.

    Modules are taken in the order of their `REPORT_ORDER`; those without one come last, by name.
    """
    entries = pkgutil.iter_modules(import_module(package_name).__path__)
    modules = [import_module(f"{package_name}.{entry.name}") for entry in entries]
    modules.sort(key=lambda module: getattr(module, "REPORT_ORDER", float("inf")))
    return [analysis for module in modules for analysis in module.get_analyses(study)]
