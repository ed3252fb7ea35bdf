"""The model revisions and library versions behind a study's results."""

import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from primafacie import __version__
from primafacie.config.study import StudyConfig
from primafacie.models import weights
from primafacie.pipeline.bundle import read_record

_LIBRARIES = ("snakemake", "polars", "numpy", "scipy", "statsmodels", "matplotlib")
_MODEL_LIBRARIES = ("torch", "transformers", "vllm", "diffusers", "open_clip_torch")


def collect_provenance(study: StudyConfig) -> dict[str, Any]:
    """Return `revisions` by model name and `versions` by library name.

    A rebuild runs no model, so it takes the revisions and the model libraries' versions from its bundle.
    """
    models = study.get_models(*study.branches)
    versions = {"primafacie": __version__, "Python": platform.python_version()}
    for name in _LIBRARIES + _MODEL_LIBRARIES * bool(models and not study.bundle):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    if study.bundle:
        published = read_record(study.bundle)["made_with"]
        return {"revisions": published["revisions"], "versions": published["versions"] | versions}
    revisions = {name: weights.get_revision(study.store, model) for name, model in models.items()}
    return {"revisions": revisions, "versions": versions}


def list_version_mismatches(bundle: Path) -> list[str]:
    """Return `name==version` for each library whose installed version differs from the bundle's."""
    published = read_record(bundle)["made_with"]["versions"]
    installed = {"primafacie": __version__} | {name: metadata.version(name) for name in _LIBRARIES}
    return [f"{name}=={published[name]}" for name in installed if published[name] != installed[name]]
