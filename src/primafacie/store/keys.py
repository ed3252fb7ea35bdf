"""The names of the store's directories and files.

The values are persisted. Changing one orphans the stored entries, which `primafacie prune` then deletes.
"""

from enum import StrEnum

FORMAT_FILE = "format.json"
NAMESPACE_FILE = "recipe.json"


class StoreDirectory(StrEnum):
    """A top-level directory of the store."""

    ANSWERS = "answers"
    REPLIES = "replies"
    GENERATED_IMAGES = "made"
    IMAGES = "images"
    FILES = "files"
    FACE_FEATURES = "face_looks"
    FACE_CHANGES = "face_changes"
    CUE_IMAGES = "cue_images"
    CUE_TEXTS = "cue_texts"
    IMAGE_EMBEDDINGS = "image_embeddings"
    TEXT_EMBEDDINGS = "text_embeddings"
    REVISIONS = "revisions"
    METRICS_LOG = "ledger"
    STUDIES = "studies"
    SAMPLES = "samples"
    POPULATION_COUNTS = "censuses"
    WIKIDATA = "wikidata"
