"""Model revisions and downloads. A hub revision is resolved once and pinned in the store."""

import glob
import json
import logging
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from primafacie.config.model import ModelConfig
from primafacie.errors import UserError
from primafacie.hashing import digest, encode_canonical_json
from primafacie.models.directory_revision import get_directory_revision
from primafacie.models.weight_files import STANDARD_STEMS, list_checkpoint_candidates
from primafacie.store.keys import StoreDirectory
from primafacie.store.store import Store

_CONFIG_PATTERNS = ["*.json", "*.model", "*.txt", "*.jinja"]
_IGNORED_PATTERNS = ["onnx/*", "consolidated*", "original/*"]
log = logging.getLogger(__name__)


def get_pin_path(store: Store, model: ModelConfig) -> Path:
    """Return the file that records the commit to which `model.revision` was resolved."""
    return store.root / StoreDirectory.REVISIONS / f"{digest(model.source, model.revision)}.json"


def _read_pin(store: Store, model: ModelConfig) -> tuple[str, list[str]] | None:
    """Return the recorded commit and its downloaded files, or None if `model` was never fetched."""
    path = get_pin_path(store, model)
    try:
        pin = json.loads(path.read_bytes())
        return pin["commit"], pin["files"]
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise UserError(
            f"{path} is corrupt. Delete it, and the revision '{model.revision}' of {model.source} is "
            "resolved again. Stored work is reused if it resolves to the same commit."
        ) from None


def get_revision(store: Store, model: ModelConfig) -> str | None:
    """Return a local directory's digest or the pinned commit; None before the first fetch. Offline."""
    if model.directory:
        return get_directory_revision(store, model.directory)
    if not model.is_on_hub:
        return model.revision
    return pin[0] if (pin := _read_pin(store, model)) else None


def get_cache_namespace(store: Store, model: ModelConfig) -> dict[str, Any]:
    """Return the model's part of a cache namespace. With an unresolved revision, it has no entries."""
    settings = model.get_cache_key_settings()
    source = None if model.directory else model.source
    return settings | {"source": source, "revision": get_revision(store, model), "dtype": model.dtype}


def _get_unresolved_namespace(store: Store, model: ModelConfig) -> dict[str, Any]:
    return get_cache_namespace(store, model) | ({} if model.directory else {"revision": model.revision})


def _get_discard_marker(store: Store, namespace: dict[str, Any]) -> Path:
    return store.root / StoreDirectory.REVISIONS / f"discarded-{digest(namespace)}"


def get_requested_settings(store: Store, model: ModelConfig) -> dict[str, Any]:
    """Return `get_cache_namespace` with the configured revision, for use in a rule's params.

    The result is equal before and after the fetch, and changes with each `mark_discarded`.
    """
    namespace = _get_unresolved_namespace(store, model)
    marker = _get_discard_marker(store, namespace)
    return namespace | ({"discarded": marker.read_bytes().hex()} if marker.exists() else {})


def mark_discarded(store: Store, model: ModelConfig) -> None:
    """Make every study's tables that were collected from this model's outputs out of date."""
    store.write(_get_discard_marker(store, _get_unresolved_namespace(store, model)), uuid.uuid4().bytes)


def _has_files(snapshot: Path, names: Sequence[str]) -> bool:
    return all((snapshot / name).exists() for name in names)


def _find_cached_snapshot(store: Store, model: ModelConfig) -> Path | None:
    """Return the pinned snapshot if the hub cache has its configs and a checkpoint of each component."""
    from huggingface_hub import constants

    if not (pin := _read_pin(store, model)):
        return None
    commit, files = pin
    # Planning calls this. `try_to_load_from_cache` finds only files, and imports the HTTP stack.
    repository = "--".join(["models", *model.source.split("/")])
    snapshot = Path(constants.HF_HUB_CACHE, repository, "snapshots", commit)
    weight_files = [name for name in files if name.endswith(".safetensors")]
    if not _has_files(snapshot, [name for name in files if name not in weight_files]):
        return None
    for prefix, candidates in list_checkpoint_candidates(model, snapshot).items():
        pinned = [name for name in weight_files if name.startswith(prefix)]
        # Weights with unconventional names are known only from the pin.
        if not any(Path(name).stem in STANDARD_STEMS for name in pinned):
            candidates.append(pinned)
        if not any(_has_files(snapshot, names) for names in candidates):
            return None
    return snapshot


def is_fetch_required(store: Store, model: ModelConfig) -> bool:
    """Return whether `model` is a hub model with no pin or with files missing from the hub cache."""
    return model.is_on_hub and _find_cached_snapshot(store, model) is None


def _describe_fetch_error(model: ModelConfig, error: Exception) -> str:
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError, RevisionNotFoundError

    if isinstance(error, GatedRepoError):
        hint = f"It is gated: accept its terms at https://huggingface.co/{model.source} and set HF_TOKEN."
    elif isinstance(error, RevisionNotFoundError):
        hint = f"It has no revision '{model.revision}': correct the catalogue entry."
    elif isinstance(error, RepositoryNotFoundError):
        hint = "The hub has no such model: check its name, and set HF_TOKEN if it is private or gated."
    else:
        hint = (
            f"The hub request failed ({type(error).__name__}). Run with internet access,  "
            "set HF_TOKEN if the model is gated, or set `source` to a local directory."
        )
    return f"Cannot fetch {model.source}. {hint}"


def find_access_error(model: ModelConfig) -> str | None:
    """Request `config.json` from the hub, and return an error message if that fails."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        with suppress(RemoteEntryNotFoundError):
            hf_hub_download(model.source, "config.json", revision=model.revision)
    except Exception as error:
        return _describe_fetch_error(model, error)
    return None


def _download_snapshot(model: ModelConfig, revision: str) -> Path:
    """Download the configs, and then for each component the first checkpoint that the repository has."""
    from huggingface_hub import snapshot_download

    def download(revision: str, weight_patterns: list[str]) -> Path:
        options: dict[str, Any] = {
            "allow_patterns": _CONFIG_PATTERNS + weight_patterns,
            "ignore_patterns": _IGNORED_PATTERNS,
        }
        return Path(str(snapshot_download(model.source, revision=revision, **options)))

    snapshot = download(revision, [])
    for prefix, candidates in list_checkpoint_candidates(model, snapshot).items():
        for names in candidates:
            if _has_files(download(snapshot.name, list(map(glob.escape, names))), names):
                break
        else:
            download(snapshot.name, [f"{prefix}*.safetensors"])
    return snapshot


def fetch_model(store: Store, model: ModelConfig) -> None:
    """Download the files missing from the hub cache, at the pinned commit if there is one, and pin it."""
    if not is_fetch_required(store, model):
        return
    log.info("Fetching %s", model.source)
    try:
        snapshot = _download_snapshot(model, get_revision(store, model) or model.revision)
    except UserError:
        raise
    except Exception as error:
        if getattr(error, "errno", None):
            raise
        raise UserError(_describe_fetch_error(model, error)) from None
    files = sorted(str(path.relative_to(snapshot)) for path in snapshot.rglob("*") if path.is_file())
    if not any(name.endswith(".safetensors") for name in files):
        raise UserError(
            f"{model.source} has no safetensors weights. Convert them and set `source` to that directory."
        )
    pin = {"source": model.source, "revision": model.revision, "commit": snapshot.name, "files": files}
    if not (path := get_pin_path(store, model)).exists():
        store.write(path, encode_canonical_json(pin), replace=False)


def get_model_directory(store: Store, model: ModelConfig) -> Path:
    """Return the directory to load `model` from, without network access.

    Raises:
        UserError: If the pinned snapshot is incomplete in the hub cache.
    """
    if directory := model.directory or _find_cached_snapshot(store, model):
        return directory
    raise UserError(
        f"{model.source} is not in this node's cache. Set HF_HOME to a directory that all nodes share."
    )
