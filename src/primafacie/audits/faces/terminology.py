"""The face audit's names for the parts of a paired design."""

from primafacie.audits.faces.design import UNVERIFIED
from primafacie.config.stimuli import BASE, FULL_BODY, NO_CHANGE
from primafacie.paired.config import Terminology
from primafacie.paired.judgments import FAILED

TERMINOLOGY = Terminology(
    unit="face",
    units="faces",
    treatment="attribute",
    treated_image="edit",
    effect="sbs",
    base=BASE,
    controls={NO_CHANGE: "No-change edit", FULL_BODY: "Full-body control"},
    flag_columns=(UNVERIFIED,),
)
PAIRED_IMAGE_COLUMNS = ("face", "attribute", "reference", FAILED, UNVERIFIED)
"""The first columns of `JudgmentSet.images`. The others are demographics."""
