"""Renders the chapters as one HTML file that works offline."""

import base64
import html
import io
import pkgutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from primafacie.config.study import StudyConfig
from primafacie.reporting.chapters import Chapter
from primafacie.reporting.formatting import format_cell
from primafacie.reporting.specs import Finding, GallerySpec, ImagePair, Tables, resolve_inputs
from primafacie.tables.writer import CAVEAT, get_caveats, read_output_table

MAX_ROWS = 300
_THUMBNAIL_SIDE = 256


def _select_visible_rows(table: pl.DataFrame) -> pl.DataFrame:
    """Return at most `MAX_ROWS` rows. If the table is truncated, excluded and failed records come first."""
    if table.height > MAX_ROWS and "excluded" in table and table["excluded"].dtype == pl.String:
        table = table.sort(pl.col("excluded").is_null(), maintain_order=True)
    elif table.height > MAX_ROWS and "passed" in table and table["passed"].dtype == pl.Boolean:
        table = table.sort("passed", maintain_order=True)
    return table.drop(CAVEAT, strict=False).head(MAX_ROWS)


def _encode_thumbnail(image: Image.Image) -> str:
    thumbnail = image.copy()
    thumbnail.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    thumbnail.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return base64.b64encode(buffer.getvalue()).decode()


def _build_gallery(spec: GallerySpec, table: pl.DataFrame, results_directory: Path) -> list[ImagePair]:
    return list(pkgutil.resolve_name(spec.build)(table, resolve_inputs(spec.inputs, results_directory)))


def _list_findings(chapter: Chapter, study: StudyConfig, tables: Tables) -> list[Finding]:
    return [finding for name in chapter.findings for finding in pkgutil.resolve_name(name)(study, tables)]


def render_report(
    study: StudyConfig,
    chapters: Sequence[Chapter],
    table_paths: Sequence[str | Path],
    figure_paths: Sequence[str | Path],
    provenance: Mapping[str, Any],
) -> str:
    """Return the report's HTML.

    Args:
        study: Passed to the findings functions, and described in the methods.
        chapters: What to show, in order.
        table_paths: The CSV files of all tables.
        figure_paths: The PNG files of all figures.
        provenance: `revisions` by model name, and `versions` by library name.
    """
    tables = {Path(path).stem: read_output_table(path) for path in table_paths}
    environment = Environment(
        loader=PackageLoader("primafacie.reporting.templates", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_cell": format_cell,
        "select_visible_rows": _select_visible_rows,
        "encode_thumbnail": _encode_thumbnail,
    }
    models = study.get_models(*study.branches)
    return environment.get_template("report.html").render(
        chapters=[(chapter, _list_findings(chapter, study, tables)) for chapter in chapters],
        tables=tables,
        figures={
            Path(path).stem: base64.b64encode(Path(path).read_bytes()).decode() for path in figure_paths
        },
        galleries={
            table.name: _build_gallery(table.gallery, tables[table.name], study.results)
            for chapter in chapters
            for table in chapter.tables
            if table.gallery
        },
        caveats=get_caveats(*tables.values()),
        statistics=study.statistics,
        models={name: (model, provenance["revisions"][name]) for name, model in models.items()},
        versions=provenance["versions"],
    )


def render_snakemake_caption(text: str) -> str:
    """Return `text` as a caption for `snakemake --report`: a Jinja template of reStructuredText."""
    return f".. raw:: html\n\n   <p>{html.escape(' '.join(text.split())).replace('{', '&#123;')}</p>\n"
