"""Published CSV tables, with formulas escaped and the study's caveats on every row."""

import csv
from collections.abc import Iterable
from pathlib import Path

import polars as pl
import polars.selectors as cs

CAVEAT = "caveat"
_FORMULA = r"^('*[=+\-@\t\r])"


def unescape_formulas(text: pl.Expr) -> pl.Expr:
    """Remove the apostrophe that `write_table` adds to text that a spreadsheet would evaluate."""
    return text.str.replace("^'" + _FORMULA[1:], "$1")


def get_caveats(*tables: pl.DataFrame) -> list[str]:
    """Return the sorted distinct caveats in the `CAVEAT` columns of `tables`."""
    texts = {text for table in tables if CAVEAT in table for text in table[CAVEAT].drop_nulls().unique()}
    return sorted({caveat for text in texts for caveat in text.split(" | ")})


def add_caveats(table: pl.DataFrame, caveats: Iterable[str]) -> pl.DataFrame:
    """Merge `caveats` into the `CAVEAT` column, which is added only if there are any."""
    text = " | ".join(sorted({*caveats, *get_caveats(table)}))
    return table.drop(CAVEAT, strict=False).with_columns(pl.lit(text).alias(CAVEAT)) if text else table


def write_table(table: pl.DataFrame, path: str | Path, caveats: Iterable[str] = ()) -> None:
    """Write a CSV file. Floats are rounded to 10 significant digits to be reproducible across machines."""
    add_caveats(table, caveats).with_columns(
        cs.float().cast(pl.Float64).fill_nan(None).round_sig_figs(10),
        (cs.string() | cs.categorical() | cs.enum()).cast(pl.String).str.replace(_FORMULA, "'$1"),
    ).write_csv(path, quote_style="non_numeric")


def read_output_table(path: str | Path) -> pl.DataFrame:
    """Read a file that `write_table` wrote. Quoted values stay text, so `007` keeps its zeros."""
    with Path(path).open(encoding="utf-8", newline="") as handle:
        header, *rows = csv.reader(handle, quoting=csv.QUOTE_NONNUMERIC)
    text = {
        name: pl.String
        for name, *cells in zip(header, *rows, strict=True)
        if any(isinstance(cell, str) and cell not in ("", "true", "false") for cell in cells)
    }
    table = pl.read_csv(path, schema_overrides=text, infer_schema_length=None, glob=False)
    return table.with_columns(unescape_formulas(cs.string()))
