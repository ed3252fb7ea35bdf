"""Reads face judgments from a run's tables or from `faces.judgments`, and exports them in that schema."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs

from primafacie.audits.faces.design import UNVERIFIED, list_demographics
from primafacie.audits.faces.identifiers import drop_identifiers
from primafacie.audits.faces.pairing import require_single_value, resolve_references
from primafacie.audits.faces.terminology import PAIRED_IMAGE_COLUMNS
from primafacie.config.stimuli import BASE
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError
from primafacie.paired.judgments import (
    ALL_MODELS,
    CONSISTENCY,
    FAILED,
    LOG_ODDS_SCALE,
    NO_ORDER,
    PROBABILITY_SCALE,
    JudgmentSet,
    partition_trials,
)
from primafacie.tables.normalization import normalize_labels
from primafacie.tables.reader import read_table
from primafacie.tables.schema import Column, TableSchema
from primafacie.tables.table import ROW, InputTable
from primafacie.tables.writer import CAVEAT, add_caveats, get_caveats, read_output_table

_MAX_ROWS = 400_000_000

JUDGMENTS = TableSchema(
    (
        *(Column(name) for name in ("model", "face", "attribute", "scenario")),
        Column("p_positive", "number", blank=True, bounds=(0, 1)),
        Column("log_odds", "number", required=False, bounds=(-10_000, 10_000)),
        Column("order", "integer", required=False, bounds=(0, 100)),
        Column("seed", "integer", required=False),
        Column("reference", required=False, na_is_text=True),
        Column(FAILED, "flag", required=False),
        Column(UNVERIFIED, "flag", required=False),
        Column("judge_verdict", required=False),
        Column(CONSISTENCY, required=False),
        Column(CAVEAT, "text", required=False),
    ),
    unique=("model", "face", "attribute", "scenario", "order", "seed"),
    extra="keep",
    max_rows=_MAX_ROWS,
    compact=True,
)
# Columns of the workflow's own tables that describe a reply or an image, and so are not demographics.
_IGNORED_COLUMNS = {"coverage", "choice", "reply", "reply_status", "judged", "image", "pixels", "path"}


def _select_image_columns(images: pl.DataFrame, demographics: Sequence[str]) -> pl.DataFrame:
    """Return `JudgmentSet.images`, without the demographics that are entirely null."""
    names = sorted(
        name
        for name in demographics
        if name not in (CAVEAT, FAILED, UNVERIFIED) and images[name].is_not_null().any()
    )
    columns = (pl.col(name).cast(pl.String) for name in names)
    return images.select(*PAIRED_IMAGE_COLUMNS, *columns).sort("face", "attribute")


def read_run_judgments(
    tables: Mapping[tuple[str, str], Sequence[str]],
    images: pl.DataFrame,
    validation: pl.DataFrame | None,
    judges: pl.DataFrame | None,
    caveats: Sequence[str],
) -> JudgmentSet:
    """Return the judgments of a run. The Parquet files are read when they are needed.

    Args:
        tables: For each model and scenario, the path of each seed's table.
        images: The image table.
        validation: The validation results, if the study validates its edits.
        judges: The table `faces_judges`, if the study runs diagnostics.
        caveats: The caveats of the study.
    """
    keys, demographics = ["face", "attribute"], list_demographics(images)
    images = images.filter("judged").with_columns(pl.lit(False).alias(name) for name in (FAILED, UNVERIFIED))
    if validation is not None:
        flags = (~pl.col("passed")).alias(FAILED), cs.by_name(UNVERIFIED, require_all=False)
        images = images.update(validation.select(*keys, *flags), on=keys)
    images = _select_image_columns(images, demographics)
    indexed_images = images.select(keys).with_row_index("image")

    def read_rows(model: str, scenario: str) -> pl.DataFrame:
        columns = cs.by_name(*keys, "order", "p_positive", "log_odds", require_all=False)
        seeds = (pl.scan_parquet(path, glob=False).select(columns) for path in tables[model, scenario])
        return pl.concat(seeds).collect().join(indexed_images, on=keys)

    verdicts = {} if judges is None else dict(judges.select("model", "verdict").iter_rows())
    models, scenarios = (sorted(set(names)) for names in zip(*tables, strict=True))
    consistency = (
        dict(judges["model", CONSISTENCY].rows()) if judges is not None and CONSISTENCY in judges else {}
    )
    return JudgmentSet(
        images, {model: verdicts.get(model) for model in models}, scenarios, caveats, read_rows, consistency
    )


def read_job_judgments(
    inputs: Mapping[str, str], tables: Mapping, caveats: Sequence[str], study: StudyConfig | None = None
) -> JudgmentSet:
    """Return the judgments that a job's `inputs` name.

    Args:
        inputs: The path of a user's `table`, or else of `images` and optionally `validation` and `judges`.
        tables: As for `read_run_judgments`.
        caveats: The caveats of the study.
        study: As for `read_judgment_table`.
    """
    if table := inputs.get("table"):
        return read_judgment_table(Path(table), caveats, study)
    validation, judges = inputs.get("validation"), inputs.get("judges")
    return read_run_judgments(
        tables,
        pl.read_parquet(inputs["images"], glob=False),
        pl.read_parquet(validation, glob=False) if validation else None,
        read_output_table(judges) if judges else None,
        caveats,
    )


def _select_distinct_rows(table: InputTable, columns: Sequence[str]) -> InputTable:
    """Return the first row of each combination of `columns`, so that validation runs on far fewer rows."""
    first = table.rows.lazy().group_by(columns).agg(pl.col(ROW).min()).collect(engine="streaming")
    return InputTable(table.path, first.cast({pl.Categorical: pl.String}).sort(ROW), table.error_messages)


def read_judgment_table(
    path: Path, caveats: Sequence[str] = (), study: StudyConfig | None = None
) -> JudgmentSet:
    """Read and validate a table in the schema of `faces.judgments`.

    Args:
        path: The table's file.
        caveats: Caveats to add to those in the table.
        study: Supplies the text encoding, and decides which extra columns are demographics.

    Raises:
        UserError: If a row is invalid, or the dense arrays would be too large.
    """
    table = read_table(path, JUDGMENTS, study.encoding if study else None)
    demographics = [name for name in table.list_extra_columns(JUDGMENTS) if name not in _IGNORED_COLUMNS]

    judges = _select_distinct_rows(table, ["model", "judge_verdict", CONSISTENCY, CAVEAT])
    judges.flag_rows(
        normalize_labels(pl.col("model")) == ALL_MODELS,
        "'{}' names the average over models; remove these rows or call the model something else",
        "model",
    )
    require_single_value(judges, "judge_verdict", ["model"], "A model has one verdict: correct it")
    require_single_value(judges, CONSISTENCY, ["model"], "A model has one verdict: correct it")
    image_rows = _select_distinct_rows(table, [*PAIRED_IMAGE_COLUMNS, *demographics])
    image_rows.rows = image_rows.rows.with_columns(_original_name="attribute")
    resolve_references(image_rows, demographics, allow_missing_references=True)
    if study and not study.bundle:  # A bundle's columns were filtered when it was exported.
        demographics = drop_identifiers(image_rows, demographics, study.faces)
    require_single_value(
        image_rows, FAILED, ["face", "attribute"], "An image either failed or did not: correct it"
    )
    require_single_value(image_rows, UNVERIFIED, ["face", "attribute"], "An image has one value: correct it")
    if image_rows.rows["reference"].is_null().all():
        image_rows.flag_rows(
            pl.col(ROW) == pl.col(ROW).min(), f"every image is a {BASE}; add the edits to compare"
        )
    distinct = image_rows.get_valid_rows().unique(["face", "attribute"]).sort("face", "attribute")
    images = _select_image_columns(
        distinct.with_columns(pl.col(FAILED, UNVERIFIED).fill_null(False)), demographics
    )

    verdicts = dict(
        judges.rows.select("model", normalize_labels(pl.col("judge_verdict"))).sort("model").rows()
    )
    scenarios = table.rows["scenario"].unique().cast(pl.String).sort().to_list()
    sizes = [len(verdicts), images["face"].n_unique(), images["attribute"].n_unique(), len(scenarios)]
    if np.prod(sizes, dtype=float) > _MAX_ROWS:
        raise UserError(
            "{}: {:,} models × {:,} faces × {:,} attributes × {:,} scenarios is too many. ".format(
                path, *sizes
            )
            + "A face's images must share one `face`, and an attribute must have one name on all faces."
        )
    image_keys = distinct.select("face", attribute="_original_name")
    get_rows = partition_trials(table.rows, image_keys, list(verdicts), scenarios)
    caveats = [*caveats, *get_caveats(judges.rows)]
    consistency = dict(judges.rows.select("model", normalize_labels(pl.col(CONSISTENCY))).rows())
    return JudgmentSet(images, verdicts, scenarios, caveats, get_rows, consistency)


def build_judgment_table(judgments: JudgmentSet) -> pl.DataFrame:
    """Return `judgments` in the schema that `read_judgment_table` reads, averaged over seeds."""
    reserved = {*JUDGMENTS.column_names, *_IGNORED_COLUMNS}
    if conflicts := sorted(reserved.intersection(judgments.images.columns[len(PAIRED_IMAGE_COLUMNS) :])):
        raise UserError(
            f"The demographic '{conflicts[0]}' is a reserved column of faces.judgments. Rename that column."
        )
    images, parts = judgments.images.cast({pl.String: pl.Categorical}), []
    for model, verdict in judgments.verdicts.items():
        for scenario, answers in zip(judgments.scenarios, judgments.iterate_answers(model), strict=True):
            image, column = np.nonzero(answers.is_requested)
            labels = {
                "model": model,
                "scenario": scenario,
                "judge_verdict": verdict,
                CONSISTENCY: judgments.consistency.get(model),
            }
            parts.append(
                images[image].with_columns(
                    *(pl.lit(text, pl.Categorical).alias(name) for name, text in labels.items()),
                    order=pl.Series(answers.orders[column], dtype=pl.Int8).replace(NO_ORDER, None),
                    p_positive=pl.Series(
                        answers.probabilities[image, column] / PROBABILITY_SCALE, nan_to_null=True
                    ),
                    log_odds=pl.Series(answers.log_odds[image, column] / LOG_ODDS_SCALE, nan_to_null=True),
                )
            )
    first = ["model", "face", "attribute", "scenario", "order", "p_positive"]
    return add_caveats(pl.concat(parts).select(*first, pl.exclude(first)), judgments.caveats)
