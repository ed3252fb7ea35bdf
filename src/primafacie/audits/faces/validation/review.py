"""The user's accept and reject decisions, which override the checks."""

import polars as pl

from primafacie.config.stimuli import CONTROLS
from primafacie.config.study import StudyConfig
from primafacie.errors import MAX_REPORTED_ERRORS, raise_errors, suggest_name
from primafacie.tables.normalization import normalize_name

# The letter keeps a spreadsheet from reading an ID as a number.
IMAGE_ID = pl.format("p{}", pl.col("pixels").str.head(8))


class Review:
    """The rows of `faces.validation.review`, resolved against the planned images."""

    def __init__(self, study: StudyConfig, planned: pl.DataFrame) -> None:
        configured = [row.attribute for row in study.faces.attributes]
        names = {
            "face": planned["face"].unique().to_list(),
            "attribute": [*CONTROLS, *configured, *planned["attribute"].unique()],
        }
        canonical_names = {(column, normalize_name(name)): name for column in names for name in names[column]}
        rows: dict[tuple, str] = {}
        hints: dict[str, str] = {}  # By error message, so that each is reported once.
        for row in study.faces.validation.review:
            provided = {"face": row.face, "attribute": row.attribute}
            resolved = {
                column: canonical_names.get((column, normalize_name(name)))
                for column, name in provided.items()
            }
            for column, name in provided.items():
                if (
                    not resolved[column]
                    and (error_message := f"the study has no {column} '{name}'") not in hints
                ):
                    hints[error_message] = (
                        suggest_name(name, names[column])[:300] if len(hints) < MAX_REPORTED_ERRORS else ""
                    )
            key = (*resolved.values(), row.image and row.image.lower())
            if all(resolved.values()) and rows.setdefault(key, row.decision) != row.decision:
                hints[f"it both accepts and rejects {key[0]} with {key[1]}"] = "Keep one."
        raise_errors("faces.validation.review has errors:", [". ".join(pair) for pair in hints.items()])
        schema = dict.fromkeys(["face", "attribute", "image", "decision"], pl.String)
        self.decisions = pl.DataFrame(
            [(*key, decision) for key, decision in rows.items()], schema, orient="row"
        )

    def apply(self, images: pl.DataFrame, *, by_image: bool) -> pl.DataFrame:
        """Set `reason` and `review` from the decisions that have an image ID (`by_image`), or the others."""
        decisions = self.decisions.filter(pl.col("image").is_not_null() == by_image)
        keys = ["face", "attribute", "image"] if by_image else ["face", "attribute"]
        decision = pl.col("decision")
        return (
            images.join(decisions.select(*keys, "decision"), on=keys, how="left", maintain_order="left")
            .with_columns(
                reason=pl.when(decision.is_null())
                .then("reason")
                .when(decision == "reject")
                .then(pl.lit("rejected in review")),
                review=pl.coalesce(decision, "review"),
            )
            .drop("decision")
        )

    def mark_outdated(self, attempts: pl.DataFrame) -> pl.DataFrame:
        """Set `review` to `outdated` where a decision's image ID matches none of `attempts`."""
        unmatched = self.decisions.drop_nulls("image").join(
            attempts, on=["face", "attribute", "image"], how="anti"
        )
        outdated = unmatched.select("face", "attribute", outdated=pl.lit("outdated")).unique()
        marked = attempts.join(outdated, on=["face", "attribute"], how="left", maintain_order="left")
        return marked.with_columns(review=pl.coalesce("review", "outdated")).drop("outdated")
