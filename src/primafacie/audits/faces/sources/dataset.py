"""The full set of face images: a study's own, and the edits that no judge sees.

The unjudged edits are generated and validated as a second study on the same store, which shares the first
one's bases and controls. The first study never reads them, so none of its verdicts or tables depends on them.
"""

import polars as pl

from primafacie.audits.faces.design import KEY
from primafacie.audits.faces.sources.collect import build_image_table
from primafacie.audits.faces.sources.registry import create_image_source
from primafacie.config.study import StudyConfig


def build_unjudged_study(study: StudyConfig) -> StudyConfig | None:
    """Return the study that generates the unjudged edits, or None if there are none."""
    faces = study.faces
    names = [
        row.attribute
        for row in faces.used_attributes
        if not row.judged
        and (
            faces.source == "synthesize"
            or (faces.source == "illustrate" and row.attribute in faces.portraits.edits)
        )
    ]
    if not names:
        return None
    attributes = tuple(row.model_copy(update={"judged": True}) for row in faces.attributes)
    changes = {"attributes": attributes, "only_attributes": tuple(names)}
    return study.model_copy(update={"faces": faces.model_copy(update=changes)})


def _list_images(study: StudyConfig) -> pl.DataFrame:
    images = build_image_table(study)
    if not study.faces.is_validated:
        return images
    # The columns are prefixed because a demographic may be called `passed` or `reason`.
    used = create_image_source(study).assessment.build_attempt_table().filter("used")
    verdicts = used.select(*KEY, validation_passed="passed", validation_reason="reason")
    return images.join(verdicts, on=KEY, how="left", maintain_order="left")


def build_dataset_table(study: StudyConfig) -> pl.DataFrame:
    """Return `faces/images.parquet` with the unjudged edits, and each image's verdict if it is validated."""
    images = _list_images(study)
    if unjudged_study := build_unjudged_study(study):
        others = _list_images(unjudged_study).join(images, on=KEY, how="anti").with_columns(judged=False)
        images = pl.concat([images, others]).sort(KEY)
    return images
