"""Declarations of what a study publishes. Planning imports this module, so it imports no heavy library."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl
from PIL import Image
from pydantic import BaseModel

type Tables = Mapping[str, pl.DataFrame]
type InputPaths = Mapping[str, Sequence[Path]]


@dataclass(frozen=True)
class FigureSpec:
    """`figures/{name}.pdf`, `.png` and `.csv`, drawn from the table that lists it.

    Attributes:
        draw: `module:function` of a function from the table to a matplotlib figure.
        group: The rule `{group}_figures` draws it. Figures share jobs because matplotlib is slow to import.
        sort_index: Its position among the chapter's figures. Ties keep the order of declaration.
    """

    name: str
    draw: str
    caption: str
    group: str
    sort_index: float = math.inf


@dataclass(frozen=True)
class ImagePair:
    """One example in a gallery: a unit's reference image beside a treated one."""

    reference: Image.Image
    treatment: Image.Image
    reference_label: str
    treatment_label: str
    description: str
    unit: str


@dataclass(frozen=True)
class GallerySpec:
    """Example images in the report, selected by the table that lists it.

    Attributes:
        build: `module:function` of a function `(table, inputs: InputPaths) -> list[ImagePair]`.
        inputs: For each input name, its files relative to `results_dir`.
    """

    title: str
    description: str
    build: str
    inputs: Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class TableSpec:
    """`tables/{name}.csv`.

    Attributes:
        caption: Its caption in the report. A table without one is written, but the report omits it.
        lists_exclusions: Whether the report shows it under "Exclusions" instead of in its chapter.
        has_latex: Whether `tables/{name}.tex` is written too. Ignored for uncaptioned and exclusion tables.
        latex_columns: The columns that fit a printed page. By default all.
        sort_index: Its position among the chapter's tables. Ties keep the order of declaration.
    """

    name: str
    caption: str | None
    lists_exclusions: bool = False
    has_latex: bool = True
    latex_columns: Sequence[str] = ()
    figures: Sequence[FigureSpec] = ()
    gallery: GallerySpec | None = None
    sort_index: float = math.inf


@dataclass(frozen=True)
class Finding:
    """One statement in the report, with its verdict."""

    text: str
    verdict: str


@dataclass(frozen=True)
class ResourceSpec:
    """The memory and time limit of a job that is too heavy for a login node.

    An amount that is slow to estimate may be a function, which is called only if the job is scheduled.
    """

    memory_mb: float | Callable[[], float]
    minutes: float | Callable[[], float]


@dataclass(frozen=True)
class AnalysisSpec:
    """One rule that computes tables, and its part of a report chapter.

    Attributes:
        rule_name: The name of the generated Snakemake rule.
        description: One line, for `snakemake --list-rules`.
        inputs: For each input name, its files relative to `results_dir`. The list may be empty.
        settings: All that `compute` knows of the study, and therefore all that its fingerprint covers.
        compute: `module:function` of a function `(settings, inputs: InputPaths) -> Tables`. It returns
            each of `tables` by name, with its caveat column.
        chapter: The title of its chapter. Analyses with one title share a chapter.
        findings: `module:function` of a function `(study, tables: Tables) -> list[Finding]`, which
            receives the tables of all analyses.
        methods: Paragraphs for the report's methods section, by heading.
        resources: None runs it on the submitting node.
    """

    rule_name: str
    description: str
    inputs: Mapping[str, Sequence[str]]
    settings: BaseModel
    compute: str
    tables: Sequence[TableSpec]
    chapter: str
    findings: str | None = None
    methods: Mapping[str, str] = field(default_factory=dict)
    resources: ResourceSpec | None = None


def resolve_inputs(inputs: Mapping[str, Sequence[str]], results_directory: Path) -> dict[str, list[Path]]:
    """Return the `inputs` of a spec as paths under `results_directory`."""
    return {name: [results_directory / path for path in paths] for name, paths in inputs.items()}
