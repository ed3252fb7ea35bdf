"""The table of imported labels that the museum's records contradict."""

from collections.abc import Iterable
from pathlib import Path

import polars as pl

from primafacie.audits.artworks.labels import MismatchField

MISMATCH_SCHEMA = {"object_id": pl.Int64} | dict.fromkeys(["field", "given", "museum"], pl.String)


def read_mismatches(paths: Iterable[str | Path]) -> pl.DataFrame:
    """Return the mismatches in the Parquet files `paths`, which is empty if provenance is not checked."""
    tables = (pl.read_parquet(path, columns=[*MISMATCH_SCHEMA], glob=False) for path in paths)
    return pl.concat([pl.DataFrame(schema=MISMATCH_SCHEMA), *tables])


def summarize_mismatches(mismatches: pl.DataFrame) -> str:
    """Return the number of works for each field, as in "743 works with another title"."""
    counts = mismatches.group_by("field").agg(pl.col("object_id").n_unique()).sort("field")
    return ", ".join(
        f"{count:,} work{'s' * (count > 1)} "
        + ("without a record" if field == MismatchField.RECORD else f"with another {field}")
        for field, count in counts.rows()
    )
