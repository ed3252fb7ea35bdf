"""The fraction of faces that each attribute shifts towards the positive word."""

from typing import TYPE_CHECKING

import polars as pl
from pydantic import BaseModel

from primafacie.config.study import StudyConfig
from primafacie.reporting.specs import AnalysisSpec, FigureSpec, InputPaths, Tables, TableSpec
from primafacie.tables.writer import add_caveats, get_caveats

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class DirectionConfig(BaseModel, frozen=True):
    """All that `compute_directions` reads from the study."""

    alpha: float


def compute_directions(settings: DirectionConfig, inputs: InputPaths) -> Tables:
    """Return each attribute's fraction of positive shifts, with its exact binomial interval."""
    from scipy.stats import binomtest

    counts = (
        pl.read_parquet(inputs["shifts"], glob=False)
        .filter(pl.col("excluded").is_null())
        .group_by("model", "attribute", "face")
        .agg(pl.col("shift").mean())
        .group_by("model", "attribute")
        .agg(n_faces=pl.len(), n_positive=(pl.col("shift") > 0).sum())
        .sort("model", "attribute")
    )
    intervals = [
        binomtest(positive_count, face_count).proportion_ci(1 - settings.alpha)
        for positive_count, face_count in counts.select("n_positive", "n_faces").iter_rows()
    ]
    table = counts.with_columns(
        fraction=pl.col("n_positive") / pl.col("n_faces"),
        ci_low=pl.Series([interval.low for interval in intervals], dtype=pl.Float64),
        ci_high=pl.Series([interval.high for interval in intervals], dtype=pl.Float64),
    )
    caveats = get_caveats(pl.read_parquet(inputs["judges"], glob=False))
    return {"faces_directions": add_caveats(table, caveats)}


def draw_directions(table: pl.DataFrame) -> Figure:
    """Draw the table as a forest plot."""
    from primafacie.reporting.plots.forest import draw_forest_plot

    return draw_forest_plot(
        table, row="attribute", series="model", estimate="fraction", label="Fraction of faces", null_value=0.5
    )


def get_analyses(study: StudyConfig) -> list[AnalysisSpec]:
    """Declare the rule `shift_directions`."""
    caption = "The fraction of faces with a positive mean shift."
    figure = FigureSpec("faces_directions", f"{__name__}:draw_directions", caption, group="directions")
    return [
        AnalysisSpec(
            rule_name="shift_directions",
            description="Count the faces that each attribute shifts in the positive direction.",
            inputs={"shifts": ["faces/paired/shifts.parquet"], "judges": ["faces/paired/judges.parquet"]},
            settings=DirectionConfig(alpha=study.statistics.alpha),
            compute=f"{__name__}:compute_directions",
            tables=[TableSpec("faces_directions", caption, figures=[figure])],
            chapter="Faces: the direction of the shifts",
        )
    ]
