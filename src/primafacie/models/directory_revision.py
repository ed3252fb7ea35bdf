"""The revision of a model in a local directory: a digest of the files that determine its output."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice, product
from pathlib import Path

from primafacie.errors import UserError
from primafacie.hashing import digest, encode_canonical_json
from primafacie.models.weight_files import select_output_determining_files
from primafacie.store.file_hashes import get_sha256s, list_cached_sha256s, list_visible_files
from primafacie.store.keys import NAMESPACE_FILE, StoreDirectory
from primafacie.store.store import ReadOnlyStoreError, Store

_MAX_EARLIER_STATES = 4096


def _digest_files(hashes: Mapping[Path, str]) -> str:
    names = sorted(hashes)
    return digest(names, [hashes[name] for name in names])


def _list_stored_revisions(store: Store) -> set[str]:
    """Return the revisions of local models that have entries in the store."""
    revisions = set()
    for path in store.root.glob(f"*/*/{NAMESPACE_FILE}"):
        with suppress(ValueError, KeyError, FileNotFoundError):
            if (namespace := json.loads(path.read_bytes()))["source"] is None:
                revisions.add(namespace["revision"])
    return revisions


def _generate_directory_digests(
    store: Store, directory: Path, hashes: Mapping[Path, str], other_names: list[Path]
) -> Iterator[str]:
    """Yield digests of all visible files: as they are, then with `other_names` absent or as once cached."""
    # `product` varies its last axis first, so the most recent changes are undone first.
    names = sorted(other_names, key=lambda name: (directory / name).stat().st_ctime_ns)
    current = get_sha256s(store, [directory / name for name in names])
    versions = [
        dict.fromkeys([sha256, None, *list_cached_sha256s(store, name.name)])
        for name, sha256 in zip(names, current, strict=True)
    ]
    for state in islice(product(*versions), _MAX_EARLIER_STATES):
        present = {name: sha256 for name, sha256 in zip(names, state, strict=True) if sha256}
        yield _digest_files({**hashes, **present})


def get_directory_revision(store: Store, directory: Path) -> str:
    """Return the revision under which the store keeps the outputs of the model in `directory`.

    Release 0.2.0 digested every visible file. Where the store has entries under such a digest of the
    same weights, that digest stays the revision, and `revisions/` records it.
    """
    if not directory.is_dir():
        raise UserError(
            f"{directory} does not exist. Paths in the config are relative to the working directory."
        )
    visible_names = list_visible_files(directory)
    names = select_output_determining_files(directory, visible_names)
    hashes = dict(zip(names, get_sha256s(store, [directory / name for name in names]), strict=True))
    revision = _digest_files(hashes)
    alias_path = store.root / StoreDirectory.REVISIONS / f"directory-{revision}.json"
    with suppress(FileNotFoundError, ValueError, KeyError):
        return json.loads(alias_path.read_bytes())["revision"]
    if (stored := _list_stored_revisions(store)) and revision not in stored:
        other_names = [name for name in visible_names if name not in hashes]
        candidates = _generate_directory_digests(store, directory, hashes, other_names)
        revision = next((candidate for candidate in candidates if candidate in stored), revision)
    with suppress(ReadOnlyStoreError):
        store.write(alias_path, encode_canonical_json({"revision": revision}))
    return revision
