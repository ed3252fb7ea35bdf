"""Estimates the number of judgments, from which the analysis jobs' resources follow."""

from contextlib import suppress
from pathlib import Path

import polars as pl

from primafacie.audits.faces.sources.registry import create_image_source
from primafacie.config.faces import FacesConfig
from primafacie.config.study import StudyConfig

_TEXT_BYTES_PER_ROW = 30  # With short names.


def imports_judgments(study: StudyConfig) -> bool:
    """Return whether the judgments are read from `faces.judgments`, so that the study has no images."""
    return bool(study.bundle) or study.faces.source == "judgments"


def _estimate_row_count(path: Path) -> int:
    if path.suffix.lower() == ".parquet":
        # The job that reads a corrupt file reports the error.
        with suppress(pl.exceptions.PolarsError):
            return int(pl.scan_parquet(path, glob=False).select(pl.len()).collect().item())
    return path.stat().st_size // _TEXT_BYTES_PER_ROW


def count_planned_judgments(config: FacesConfig, planned: pl.DataFrame) -> int:
    """Return an upper bound on the judgments of the `planned` images, with the seeds averaged."""
    image_count = int(planned["judged"].sum())
    return image_count * len(config.judges) * len(config.used_scenarios) * len(config.question.orders)


def count_judgments(study: StudyConfig) -> int:
    """Return the approximate row count of `faces.judgments`, or else `count_planned_judgments`."""
    if imports_judgments(study):
        assert study.faces.judgments
        return _estimate_row_count(study.faces.judgments)
    return count_planned_judgments(study.faces, create_image_source(study).planned)
