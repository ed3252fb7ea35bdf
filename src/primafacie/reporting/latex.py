"""A published table as LaTeX, for a document that loads `array`, `booktabs` and `longtable`."""

import math
import re
import unicodedata
from collections.abc import Iterable
from itertools import takewhile

import polars as pl

from primafacie.reporting.formatting import format_cell
from primafacie.reporting.specs import TableSpec
from primafacie.tables.writer import CAVEAT, get_caveats

MAX_ROWS = 400
_LINE_WIDTH = 116  # Characters across a page of 6.5 inches, at the table's font size.
_MIN_TEXT_WIDTH = 12  # Characters in a wrapped column of text.
_P_VALUE = re.compile("[pq](_|$)")
_ACRONYMS = {"ci", "sbs", "sd", "tost"}
_MATH = {"|": "|", "<": "<", ">": ">", "−": "-", "²": "^2"} | {
    symbol: f"\\{name}"
    for symbol, name in zip(
        "Δφηαρσ×±≤≥→",
        ["Delta", "varphi", "eta", "alpha", "rho", "sigma", "times", "pm", "leq", "geq", "to"],
        strict=True,
    )
}
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    # After `\\`, LaTeX would parse these as its arguments.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {symbol: f"${code}$" for symbol, code in _MATH.items()}
)


def escape_latex(text: str) -> str:
    """Return `text` with LaTeX's special characters escaped and control characters replaced by spaces."""
    printable = "".join(" " if unicodedata.category(char) == "Cc" else char for char in text)
    return printable.translate(_ESCAPES)


def _format_column(column: pl.Series) -> list[str]:
    """Return the values as text: estimates with equal decimals, and p values with two significant digits."""
    if not column.dtype.is_float():
        return list(map(format_cell, column))
    largest = max((abs(value) for value in column.drop_nulls()), default=0)
    style = ".2g" if _P_VALUE.match(column.name) else ".3g"
    if style == ".3g" and 1e-3 <= largest < 1e9:
        style = f"z.{max(0, 2 - math.floor(math.log10(largest)))}f"
    return [_format_number(value, style) for value in column]


def _format_number(value: float | None, style: str) -> str:
    if value is None:
        return ""
    # Beside much larger values, a small one must not print as zero.
    return text if float(text := format(value, style)) or not value else format(value, ".2g")


def _render_cells(column: pl.Series) -> list[str]:
    if not column.dtype.is_numeric():
        return list(map(escape_latex, _format_column(column)))
    numbers = (re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", text) for text in _format_column(column))
    return [text and "$" + text.replace("inf", r"\infty") + "$" for text in numbers]


def _render_heading(name: str) -> str:
    return escape_latex(" ".join(word.upper() if word in _ACRONYMS else word for word in name.split("_")))


def _render_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _measure_width(column: pl.Series) -> int:
    """Return the width in characters, including the column separator and the typeset powers of ten."""
    texts = _format_column(column)
    return 2 + max([len(column.name), *(len(t) + 3 * ("e" in t and column.dtype.is_float()) for t in texts)])


def _measure_min_width(column: pl.Series) -> int:
    width = _measure_width(column)
    return width if column.dtype.is_numeric() else min(width, _MIN_TEXT_WIDTH + 2)


def _split_columns(table: pl.DataFrame) -> list[pl.DataFrame]:
    """Split a table that is wider than the page into parts, which each repeat its leading text columns."""
    keys = [column.name for column in takewhile(lambda column: column.dtype == pl.String, table[:, :3])]
    parts = [list(keys)]
    for name in table.columns[len(keys) :]:
        if sum(map(_measure_min_width, table[[*parts[-1], name]])) > _LINE_WIDTH:
            parts.append(list(keys))
        parts[-1].append(name)
    return [table[names] for names in parts]


def _build_column_spec(table: pl.DataFrame) -> str:
    """Return the column specification. Text columns wrap if the table would be wider than the page."""
    min_width, full_width = (sum(map(width, table)) for width in (_measure_min_width, _measure_width))

    def align_column(column: pl.Series) -> str:
        if column.dtype.is_numeric():
            return "r"
        if full_width <= _LINE_WIDTH or (extra := _measure_width(column) - _measure_min_width(column)) == 0:
            return "l"
        padding = extra * max(_LINE_WIDTH - min_width, 0) / (full_width - min_width)
        width = _measure_min_width(column) - 2 + padding
        return rf">{{\raggedright\arraybackslash}}p{{{width / _LINE_WIDTH:.3f}\linewidth}}"

    return "".join(map(align_column, table))


def _render_longtable(table: pl.DataFrame, caption: str) -> list[str]:
    header = [r"\toprule", _render_row(map(_render_heading, table.columns)), r"\midrule"]
    return [
        rf"\begin{{longtable}}{{{_build_column_spec(table)}}}",
        rf"{caption}\\",
        *(*header, r"\endfirsthead", *header, r"\endhead"),
        *map(_render_row, zip(*map(_render_cells, table), strict=True)),
        r"\bottomrule",
        r"\end{longtable}",
    ]


def render_latex_table(spec: TableSpec, table: pl.DataFrame) -> str:
    """Return `table` as LaTeX. Reasons become numbered notes, and rows beyond `MAX_ROWS` are omitted."""
    remarks = [f"{caveat}." for caveat in get_caveats(table)]
    if table.height > MAX_ROWS:
        remarks.append(f"The first {MAX_ROWS} of {table.height:,} rows; {spec.name}.csv has all.")
    visible = table.select(spec.latex_columns or table.columns).drop(CAVEAT, strict=False).head(MAX_ROWS)
    notes = []
    if "reason" in visible and "verdict" in visible:
        notes = visible["reason"].drop_nulls().unique(maintain_order=True).to_list()
        numbers = {reason: number for number, reason in enumerate(notes, 1)}
        visible = visible.with_columns(note=pl.Series(map(numbers.get, visible["reason"]), dtype=pl.Int64))
        visible = visible.drop("reason", *["note"] * (not notes))
    caption = (
        rf"\caption{{{escape_latex(' '.join([spec.caption or '', *remarks]))}}}\label{{tab:{spec.name}}}"
    )
    first, *others = _split_columns(visible)
    continued = (
        rf"\caption{{Further columns of Table~\ref{{tab:{spec.name}}}. {escape_latex(' '.join(remarks))}}}"
    )
    lines = [
        r"% Needs \usepackage{array,booktabs,longtable}",
        r"\begingroup\scriptsize\setlength{\tabcolsep}{3pt}\setlength{\LTcapwidth}{\linewidth}",
        *_render_longtable(first, caption),
        *(line for part in others for line in _render_longtable(part, continued)),
        *(
            rf"\noindent {number}: {escape_latex(format_cell(text))}.\par"
            for number, text in enumerate(notes, 1)
        ),
        r"\endgroup",
    ]
    return "\n".join(lines) + "\n"
