"""The pilot: each attribute's first faces decide whether the rest of its edits are generated."""

import polars as pl

from primafacie.audits.faces.design import KEY
from primafacie.audits.faces.validation.checks import FAIL
from primafacie.config.stimuli import BASE

MAX_FAILURE_RATE = 0.6
MIN_IMAGE_COUNT = 5
_REWORD_HINT = "make its `prompt` more explicit"
_MAY_CHANGE_HINT = (
    "add `{}` to its `may_change` if the cue has to move that, or else tell the editor to keep it"
)
_HINTS = {
    "blank": "check the editor's dtype and weights",
    "unchanged": _REWORD_HINT,
    "identity": "ask for a smaller change in its `prompt`, or use another editor",
    "cue": f"{_REWORD_HINT}, or reword its `cue` if the images show it",
    "wrong_cue": f"{_REWORD_HINT}, or list the named cue under its `implies` if that describes the edit too",
    "other_cue": "list the named cue under its `implies` if it belongs to the edit, or else reword `prompt`",
    "other_region": "widen its `may_change` if the cue reaches the named region, or else reword `prompt`",
}


def select_first_faces(planned: pl.DataFrame, face_count: int) -> pl.DataFrame:
    """Return the keys of each attribute's first `face_count` edits."""
    edits = planned.drop_nulls("reference").select(KEY)
    return edits.filter(pl.col("face").rank("ordinal").over("attribute") <= face_count)


def add_references(planned: pl.DataFrame, keys: pl.DataFrame) -> pl.DataFrame:
    """Return `keys` and the edits that they are compared with, in the order of `planned`."""
    references = planned.join(keys, on=KEY, how="semi").select("face", attribute="reference")
    selected = pl.concat([keys, references]).filter(pl.col("attribute") != BASE)
    return planned.select(KEY).join(selected, on=KEY, how="semi", maintain_order="left")


def _describe_failure(attribute: str, edits: pl.DataFrame) -> str:
    failures = edits.drop_nulls("reason")
    counts = {
        name.removesuffix("_check"): int((failures[name] == FAIL).sum())
        for name in failures.columns
        if name.endswith("_check")
    }
    check = max(counts, key=counts.__getitem__)
    hint = _HINTS.get(check, _MAY_CHANGE_HINT.format(check)) if counts[check] else "see faces.validation"
    if (edits["reference"] == BASE).all():
        hint = "this is a control, so reword faces.synthesis.prompts or use another editor"
    return (
        f"{failures.height} of {edits.height} pilot edits of {attribute} failed, most often with "
        f"'{failures['reason'].mode().min()!s}'. To continue, {hint}. If the images are right, accept them "
        "in faces.validation.review or set faces.validation.pilot_faces to 0."
    )


def find_stopped_attributes(verdicts: pl.DataFrame, keys: pl.DataFrame) -> dict[str, str]:
    """Return the attributes that mostly fail, each with a message that says what to change.

    Args:
        verdicts: The checked first attempts of `keys`, of their controls and of their bases.
        keys: Each attribute's pilot edits. One whose reference failed, or whose face has the cue already,
            says nothing about the prompt and is not counted.
    """
    failed = verdicts.drop_nulls("reason").select("face", reference="attribute")
    edits = verdicts.join(keys, on=KEY, how="semi")
    counted = (
        edits.join(failed, on=["face", "reference"], how="anti")
        .join(failed.filter(reference=BASE), on="face", how="anti")
        .filter(pl.col("already_there_check").ne_missing(FAIL))
    )
    stopped = {
        str(attribute): _describe_failure(str(attribute), rows)
        for (attribute,), rows in counted.sort(KEY).partition_by("attribute", as_dict=True).items()
        if rows.height >= MIN_IMAGE_COUNT and rows["reason"].count() > MAX_FAILURE_RATE * rows.height
    }
    dependents = edits.filter(pl.col("reference").is_in(list(stopped))).select("attribute", "reference")
    return stopped | {
        attribute: f"Its reference, {reference}, failed the pilot."
        for attribute, reference in dependents.unique().sort("attribute").iter_rows()
    }
