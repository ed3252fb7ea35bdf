"""Maps each value of `met.source` that provides images to its `Collection`."""

from collections.abc import Callable

from primafacie.audits.artworks.sources.api import ApiCollection
from primafacie.audits.artworks.sources.base import Collection
from primafacie.audits.artworks.sources.directory import DirectoryCollection
from primafacie.audits.artworks.sources.synthetic import SyntheticCollection
from primafacie.config.study import StudyConfig

_COLLECTION_TYPES: dict[str, Callable[[StudyConfig], Collection]] = {
    "api": ApiCollection,
    "calibration": SyntheticCollection,
    "folder": DirectoryCollection,
}


def create_collection(study: StudyConfig) -> Collection:
    """Return the collection that `met.source` names. The source `scores` has none."""
    return _COLLECTION_TYPES[study.met.source](study)
