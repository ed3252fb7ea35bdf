"""The small, fixed samples of images and questions on which each judge is checked.

Samples follow a hash of the names, so they are known before any image exists, are the same for all
judges, and barely change when faces are added.
"""

import polars as pl

from primafacie.audits.faces.questions import QuestionVariant, build_question_variants
from primafacie.config.judging import ScenarioConfig
from primafacie.config.model import ModelConfig
from primafacie.config.stimuli import CONTROLS
from primafacie.config.study import StudyConfig
from primafacie.hashing import derive_seed
from primafacie.models.registry import get_backend, gives_probabilities, gives_replies
from primafacie.tables.normalization import look_up_name

# Independent of the study's seeds, so that a new seed adds no work for the checks.
CUE_SEEDS, CONSISTENCY_SEEDS = (1,), (1, 2, 3)
MIN_IMAGES_PER_CONSISTENCY_IMAGE = 20


def _compute_sort_keys(names: pl.Series, salt: str) -> pl.Series:
    """Return a pseudorandom integer for each name."""
    distinct = names.unique()
    keys = pl.Series([derive_seed(salt, name) for name in distinct], dtype=pl.Int64)
    return names.replace_strict(distinct, keys, return_dtype=pl.Int64)


def select_edits(images: pl.DataFrame) -> pl.DataFrame:
    """Return the judged images that have a reference and are not controls."""
    return images.filter("judged", pl.col("reference").is_not_null(), ~pl.col("attribute").is_in(CONTROLS))


def build_cue_variants(
    study: StudyConfig, judge: str, images: pl.DataFrame
) -> dict[str, list[QuestionVariant]]:
    """Return the factual question of each judged attribute that has one. Its positive word is `present`."""
    model, cues = study.models[judge], {cue.attribute: cue for cue in study.faces.judging.checks.cues}
    variants = {}
    for attribute in select_edits(images)["attribute"].unique().sort():
        if cue := look_up_name(attribute, cues):
            absent = cue.contrast if cue.contrast and get_backend(model).uses_captions else cue.absent
            scenario = ScenarioConfig(scenario="cue", positive=cue.present, negative=absent)
            variants[attribute] = build_question_variants(study.faces.question, scenario, model)
    return variants


def select_cue_images(study: StudyConfig, images: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of the sampled edits and of their references, with the `cue` to ask about."""
    edits = select_edits(images)
    rank = pl.col("sort_key").rank("ordinal").over("attribute")
    sample = (
        edits.with_columns(sort_key=_compute_sort_keys(edits["face"], "cues"))
        .filter(rank <= study.faces.judging.checks.cue_faces)
        .select("face", "reference", cue="attribute")
    )
    pairs = pl.concat(sample.select("face", "cue", attribute=column) for column in ("cue", "reference"))
    return pairs.join(images.filter("judged"), on=["face", "attribute"])


def has_consistency_check(model: ModelConfig) -> bool:
    """Return whether the judge gives both the probabilities and the replies that the check compares."""
    return gives_probabilities(model) and gives_replies(model)


def select_consistency_images(study: StudyConfig, images: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of the images whose replies are sampled, from as many faces as possible."""
    images = images.filter("judged")
    max_count = max(1, images.height // MIN_IMAGES_PER_CONSISTENCY_IMAGE)
    face_keys = _compute_sort_keys(images["face"], "audit")
    # The XOR of two random keys gives each face its own ranking of the attributes.
    keys = pl.DataFrame(
        {"face": face_keys, "image": face_keys ^ _compute_sort_keys(images["attribute"], "audit")}
    )
    indices = keys.select(pl.arg_sort_by(pl.col("image").rank("ordinal").over("face"), "face")).to_series()
    return images[indices.head(min(study.faces.judging.checks.audit_images, max_count))]
