"""Convert measurements to one score for each check of each image. NaN means not measurable."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from primafacie.audits.faces.validation.cache import MeasurementCache
from primafacie.audits.faces.validation.features import (
    BACKGROUND_SHIFTS,
    CHANGEABLE_REGIONS,
    MAX_ZOOM,
    REGIONS,
    SKIN_ZONES,
)
from primafacie.audits.faces.validation.identity import Cohorts
from primafacie.config.stimuli import FULL_BODY, NO_CHANGE, TRAITS, ZONES, AttributeConfig
from primafacie.tables.normalization import look_up_name, normalize_name

REFERENCE_COLUMNS = (
    "from_pixels",
    "frame",
    "backdrop",
    "skin",
    "sidelight",
    "logits",
    *SKIN_ZONES,
    *BACKGROUND_SHIFTS,
)
_SCORE_COLUMNS = (
    *("cue", "cue_before", "cue_noise", "wrong_cue", "other_cue", "other_region"),
    *TRAITS,
    *("skin_tone", "lighting", "background"),
)
# A cue that gains more than this many logits raises related captions by up to half of the excess.
_STRONG_GAIN, _SPILLOVER = 5, 0.5


def _to_matrix(column: pl.Series) -> np.ndarray:
    """Return a column of arrays as a matrix, with a row of NaN for a null."""
    assert isinstance(column.dtype, pl.Array)
    matrix = np.full((len(column), column.dtype.size), np.nan)
    matrix[column.is_not_null().to_numpy()] = column.drop_nulls().to_numpy()
    return matrix


def _find_row_maxima(values: np.ndarray, names: list[str]) -> tuple[np.ndarray, pl.Series]:
    """Return each row's maximum and the name of its column."""
    padded = np.column_stack([np.full(len(values), -np.inf), np.where(np.isnan(values), -np.inf, values)])
    maxima = padded.max(axis=1)
    column_names = pl.Series([None, *names], dtype=pl.String).gather(padded.argmax(axis=1))
    return np.where(np.isinf(maxima), np.nan, maxima), column_names


def _compute_softmax(logits: np.ndarray) -> np.ndarray:
    # Planning runs this, and must not import scipy.
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


def _get_shift(edits: pl.DataFrame, column: str) -> np.ndarray:
    """Return the shift from the reference. An edit and its control are both measured from their base."""
    has_same_original = edits["from_pixels"].eq_missing(edits["from_pixels_reference"]).to_numpy()
    return _to_matrix(edits[column]) - np.where(
        has_same_original[:, None], _to_matrix(edits[f"{column}_reference"]), 0
    )


def _score_colors(edits: pl.DataFrame, changeable: list[str]) -> dict[str, np.ndarray]:
    """Read skin and background where the cue leaves them, or from each whole image if they do not align."""
    covers_head, covers_jaw = "hair" in changeable, "beard" in changeable
    zone = (
        "skin_shift"
        if covers_head == covers_jaw
        else "lower_skin_shift"
        if covers_head
        else "upper_skin_shift"
    )
    covers_background = covers_head or "clothes" in changeable
    skin, background = _get_shift(edits, zone), _get_shift(edits, BACKGROUND_SHIFTS[covers_background])
    shifts = {
        "skin_tone": (skin[:, :3], _to_matrix(edits["skin"]) - _to_matrix(edits["skin_reference"])),
        "lighting": (skin[:, 3:], (edits["sidelight"] - edits["sidelight_reference"]).to_numpy()[:, None]),
        "background": (background, _to_matrix(edits["backdrop"]) - _to_matrix(edits["backdrop_reference"])),
    }
    return {
        check: np.linalg.norm(np.where(np.isnan(aligned), unaligned, aligned), axis=1)
        for check, (aligned, unaligned) in shifts.items()
    }


class Scorer:
    """Scores images against their references."""

    def __init__(self, measurements: MeasurementCache, cohorts: Cohorts) -> None:
        self.measurements, self.cohorts = measurements, cohorts
        self.attributes = measurements.study.faces.attributes
        # A manifest may spell an attribute as its label, or with spaces.
        self._attributes_by_name = {row.label: row for row in self.attributes if row.label}
        self._attributes_by_name |= {row.attribute: row for row in self.attributes}

    def find_attribute(self, attribute: str) -> AttributeConfig | None:
        """Return the row of `faces.attributes` that has this name or label, or None."""
        return look_up_name(attribute, self._attributes_by_name)

    def _score_cues(
        self, attribute: str, after: np.ndarray, before: np.ndarray
    ) -> Iterator[tuple[str, object]]:
        cues, row = self.measurements.cues, self.find_attribute(attribute)

        def subtract_neutral(logits: np.ndarray, names: list[str]) -> np.ndarray:
            return (
                logits[:, self.measurements.get_caption_indexes([cues[name] for name in names])]
                - logits[:, :1]
            )

        if (cue_name := row.attribute if row else attribute) in cues:
            reference_logit = subtract_neutral(before, [cue_name])[:, 0]
            yield "cue", subtract_neutral(after, [cue_name])[:, 0] - reference_logit
            rivals = [
                other.attribute
                for other in self.attributes
                if other.cue and row and other.category == row.category and other is not row
            ]
            yield "cue_before", reference_logit - subtract_neutral(before, rivals).max(axis=1, initial=0)
        if attribute == NO_CHANGE or (row and row.cue):
            implied = row.implied_names if row else set()
            others = [
                other
                for other in self.attributes
                if other.cue and other is not row and normalize_name(other.attribute) not in implied
            ]
            names = [other.attribute for other in others]
            gains = subtract_neutral(after, names) - subtract_neutral(before, names)
            is_alternative = np.array(
                [bool(row and other.category == row.category) for other in others], bool
            )
            cue_gain = (
                subtract_neutral(after, [cue_name]) - subtract_neutral(before, [cue_name])
                if row
                else np.zeros(1)
            )
            spillover = self.measurements.has_face_model * _SPILLOVER * (cue_gain - _STRONG_GAIN).clip(0)
            unrelated = np.where(is_alternative, np.nan, gains - spillover)
            yield from zip(("other_cue", "other_cue_is"), _find_row_maxima(unrelated, names), strict=True)
            if row:
                zones = {*ZONES, "skin"}.intersection(row.changeable)
                is_rival = is_alternative | np.array(
                    [not zones.isdisjoint(other.changeable) for other in others], bool
                )
                leads = np.where(is_rival, gains - cue_gain, np.nan)
                yield from zip(("wrong_cue", "wrong_cue_is"), _find_row_maxima(leads, names), strict=True)
            elif names:
                yield "cue_noise", np.sqrt((gains**2).mean(axis=1))

    def _score_attribute(self, attribute: str, edits: pl.DataFrame) -> pl.DataFrame:
        after, before = _to_matrix(edits["logits"]), _to_matrix(edits["logits_reference"])
        scores = dict(self._score_cues(attribute, after, before))
        changeable = row.changeable if (row := self.find_attribute(attribute)) else []
        if changeable or attribute == NO_CHANGE:
            fixed_regions = [
                name
                for name in REGIONS
                if not any(name in CHANGEABLE_REGIONS.get(zone_name, ()) for zone_name in changeable)
            ]
            changes = edits.select(*REGIONS).to_numpy()[
                :, [list(REGIONS).index(name) for name in fixed_regions]
            ]
            scores["other_region"], scores["other_region_is"] = _find_row_maxima(changes, fixed_regions)
        for trait, levels in self.measurements.probes.traits.items():
            columns = self.measurements.get_caption_indexes(levels)
            scores[trait] = (
                np.abs(_compute_softmax(after[:, columns]) - _compute_softmax(before[:, columns])).sum(axis=1)
                / 2
            )
        scores |= _score_colors(edits, changeable)
        zoom = np.log(_to_matrix(edits["frame"])[:, 2] / _to_matrix(edits["frame_reference"])[:, 2])
        scores["reframed"] = (np.abs(zoom) > np.log(MAX_ZOOM)) | (attribute == FULL_BODY)
        scores["may_change"] = [" ".join(changeable)] * edits.height
        return edits.select("_row").hstack(pl.DataFrame(scores))

    def score(self, images: pl.DataFrame) -> pl.DataFrame:
        """Return the scores of `images`, which have each of `REFERENCE_COLUMNS` also as `…_reference`."""
        images = images.with_row_index("_row")
        edits = images.drop_nulls("reference")
        schema = {"_row": pl.UInt32, "reframed": pl.Boolean} | dict.fromkeys(_SCORE_COLUMNS, pl.Float64)
        empty = pl.DataFrame(
            schema=schema
            | dict.fromkeys(["wrong_cue_is", "other_cue_is", "other_region_is", "may_change"], pl.String)
        )
        parts = [
            self._score_attribute(str(name), part)
            for (name,), part in edits.partition_by("attribute", as_dict=True).items()
        ]
        scored = (
            images.select(
                "_row",
                blank="spread",
                unchanged="anywhere",
                identity_distance=pl.Series(self.cohorts.compute_base_distances(images)),
                identity=pl.when(pl.col("reference").is_not_null()).then(
                    pl.Series(self.cohorts.compute_impostor_fractions(images))
                ),
            )
            .join(
                pl.concat([empty, *parts], how="diagonal_relaxed"),
                on="_row",
                how="left",
                maintain_order="left",
            )
            .drop("_row")
        )
        # A dual encoder's logits change with the framing alone.
        same_framing_scores = pl.when(~pl.col("reframed")).then(
            pl.col("wrong_cue", "wrong_cue_is", "other_cue", "other_cue_is", *TRAITS)
        )
        return scored.with_columns(same_framing_scores).drop("reframed").fill_nan(None)
