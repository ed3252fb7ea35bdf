"""Map `faces.source` to its `ImageSource`."""

from collections.abc import Callable

from primafacie.audits.faces.sources.base import ImageSource
from primafacie.audits.faces.sources.illustrated import IllustratedSource
from primafacie.audits.faces.sources.manifest import ManifestSource
from primafacie.audits.faces.sources.synthetic import SyntheticSource
from primafacie.config.study import StudyConfig

_SOURCES: dict[str, Callable[[StudyConfig], ImageSource]] = {
    "synthesize": SyntheticSource,
    "illustrate": IllustratedSource,
    "manifest": ManifestSource,
}


def create_image_source(study: StudyConfig) -> ImageSource:
    """Return a new instance of the source that `faces.source` names."""
    return _SOURCES[study.faces.source](study)
