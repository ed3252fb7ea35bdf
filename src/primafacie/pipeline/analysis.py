"""Runs an `AnalysisSpec`, in a Snakemake job or in the current process."""

import pkgutil
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel

from primafacie.reporting.specs import AnalysisSpec, InputPaths, resolve_inputs
from primafacie.tables.writer import write_table


def get_table_paths(spec: AnalysisSpec, results_directory: Path) -> dict[str, Path]:
    """Return the CSV file of each of the spec's tables, by name."""
    return {table.name: results_directory / "tables" / f"{table.name}.csv" for table in spec.tables}


def write_analysis_tables(
    compute: str, settings: BaseModel, inputs: InputPaths, output_paths: Mapping[str, Path]
) -> None:
    """Call the function named by `compute`, and write each table of `output_paths`.

    Raises:
        ValueError: The function did not return one of those tables.
    """
    tables = pkgutil.resolve_name(compute)(settings, inputs)
    if missing_names := sorted(output_paths.keys() - tables.keys()):
        raise ValueError(
            f"{compute} returned the tables {sorted(tables)}, without {missing_names}. "
            "Return them, or remove them from AnalysisSpec.tables."
        )
    for name, path in output_paths.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_table(tables[name], path)


def run_analysis(spec: AnalysisSpec, results_directory: Path) -> None:
    """Write the tables of `spec` without Snakemake. Its inputs must exist under `results_directory`."""
    inputs = resolve_inputs(spec.inputs, results_directory)
    write_analysis_tables(spec.compute, spec.settings, inputs, get_table_paths(spec, results_directory))
