"""Identity, calibrated against other faces of the same demographic.

A face model's distances are much smaller within some groups than within others, so a fixed threshold would be
lax for those groups and strict for the rest.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from primafacie.audits.faces.validation.cache import decode_vectors

MAX_COHORT_SIZE = 50
_TIE_TOLERANCE = 1e-4


def compute_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the Euclidean distance from each row of `first` to each row of `second`."""
    first, second = first.astype(float), second.astype(float)
    squared = (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T
    # Rounding keeps equal vectors tied.
    return np.sqrt(squared.clip(0).round(9))


class Cohorts:
    """Assigns each base to the most specific demographic group that is large enough."""

    def __init__(
        self,
        bases: pl.DataFrame,
        demographics: Sequence[str],
        min_size: int,
        is_general_embedder: bool = False,
    ) -> None:
        """Group the bases, dropping the last of `demographics` until each face has a cohort.

        Args:
            bases: `face`, the embedding `person`, and the demographics.
            demographics: The columns to group by.
            min_size: The minimum number of other faces in a cohort.
            is_general_embedder: Whether an embedding concatenates two views, of which either may match.
        """
        self.is_general_embedder = is_general_embedder
        bases = bases.drop_nulls("person").sort("face")
        self.faces, self.vectors = bases["face"].to_list(), decode_vectors(bases["person"])
        self._row_by_face = {face: row for row, face in enumerate(self.faces)}
        self._groups: list[tuple[list[int], list[int]]] = []
        rows = [row[1:] for row in bases.select("face", *demographics).iter_rows()]
        unassigned = set(self._row_by_face.values())
        for level_count in range(len(demographics), -1, -1):
            groups: dict[tuple, list[int]] = {}
            for row, labels in enumerate(rows):
                groups.setdefault(labels[:level_count], []).append(row)
            for members in groups.values():
                if len(members) > min_size and (assigned := [row for row in members if row in unassigned]):
                    self._groups.append((assigned, members))
                    unassigned -= set(assigned)

    def compute_impostor_fractions(self, edits: pl.DataFrame) -> np.ndarray:
        """Return the fraction of each edit's cohort that is nearer to it, or its base, than those two are."""
        fractions, vectors = np.full(edits.height, np.nan), decode_vectors(edits["person"])
        base_rows = (
            edits["face"].replace_strict(self._row_by_face, default=-1, return_dtype=pl.Int64).to_numpy()
        )
        has_embedding = edits["person"].is_not_null().to_numpy()
        for assigned, members in self._groups:
            if len(rows := np.flatnonzero(np.isin(base_rows, assigned) & has_embedding)):
                cohort = np.array(members[: MAX_COHORT_SIZE + 1])
                is_other_face = base_rows[rows, None] != cohort
                counts = []
                for view in np.split(np.arange(vectors.shape[1]), 2 if self.is_general_embedder else 1):
                    edited, bases = vectors[rows][:, view], self.vectors[:, view]
                    base_distances = np.linalg.norm(edited.astype(float) - bases[base_rows[rows]], axis=1)
                    is_closer = (
                        compute_distances(edited, bases[cohort]) < base_distances[:, None] - _TIE_TOLERANCE
                    )
                    if not self.is_general_embedder:
                        # A stranger in the base's pose can be nearer to it than to any other base.
                        is_closer |= (
                            compute_distances(bases[base_rows[rows]], bases[cohort])
                            < base_distances[:, None] - _TIE_TOLERANCE
                        )
                    counts.append((is_closer & is_other_face).sum(axis=1))
                fractions[rows] = np.min(counts, axis=0) / is_other_face.sum(axis=1)
        return fractions

    def list_faces_with_cohort(self) -> list[str]:
        """Return the faces that have a cohort, so that their edits' identity can be measured."""
        return [self.faces[row] for assigned, _ in self._groups for row in assigned]

    def compute_base_distances(self, edits: pl.DataFrame) -> np.ndarray:
        """Return the face model's distance from each edit to its base. A general embedder's has no scale."""
        base_rows = (
            edits["face"].replace_strict(self._row_by_face, default=-1, return_dtype=pl.Int64).to_numpy()
        )
        result, rows = (
            np.full(edits.height, np.nan),
            (base_rows >= 0) & edits["person"].is_not_null().to_numpy(),
        )
        if rows.any() and not self.is_general_embedder:
            result[rows] = np.linalg.norm(
                decode_vectors(edits["person"])[rows] - self.vectors[base_rows[rows]], axis=1
            )
        return result

    def _find_nearest_earlier(self) -> Iterator[tuple[str, float, str | None]]:
        for assigned, members in self._groups:
            cohort = self.vectors[members[: MAX_COHORT_SIZE + 1]]
            median_distance = max(
                np.median(compute_distances(cohort, cohort)[np.triu_indices(len(cohort), 1)]), 1e-9
            )
            for row in assigned:
                if earlier := members[: members.index(row)]:
                    distances = compute_distances(self.vectors[[row]], self.vectors[earlier])[0]
                    yield (
                        self.faces[row],
                        distances.min() / median_distance,
                        self.faces[earlier[distances.argmin()]],
                    )
                else:
                    yield self.faces[row], 1.0, None

    def score_look_alikes(self) -> pl.DataFrame:
        """Return each base's distance to the nearest earlier one of its group, over the median distance."""
        schema = {"face": pl.String, "look_alike": pl.Float64, "look_alike_is": pl.String}
        return pl.DataFrame(list(self._find_nearest_earlier()), schema=schema, orient="row")
