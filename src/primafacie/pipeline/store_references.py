"""The cache keys that a study uses, in a form that can be saved and compared with the store's entries."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from primafacie.hashing import digest_bytes
from primafacie.store.keys import StoreDirectory
from primafacie.store.store import CacheTable

_DIGEST_PATTERN = re.compile("[0-9a-f]{32}")


def hash_key(value: str) -> str:
    """Return a short digest of a key value, which may be long, or a URL with a token."""
    return digest_bytes(value.encode())[:16]


def hash_keys(values: Iterable[str]) -> frozenset[str]:
    """Return `hash_key` of each value."""
    return frozenset(map(hash_key, values))


@dataclass(frozen=True)
class StoreReference:
    """The entries of one cache table that a study uses.

    Attributes:
        table: The table's directory, relative to the store, or `images` for image files.
        key_columns: The columns that identify an entry.
        key_hashes: For some of those columns, `hash_key` of each value in use. With none, all entries.
        is_exact: False if entries are over-approximated because their images do not exist yet.
    """

    table: str
    key_columns: tuple[str, ...]
    key_hashes: tuple[tuple[str, frozenset[str]], ...] = ()
    is_exact: bool = True

    @classmethod
    def from_image_paths(cls, paths: Iterable[str]) -> Self:
        """Return a reference to those `paths` that are in the image cache, where file names are digests."""
        files = (path.resolve() if path.is_symlink() else path for path in map(Path, paths))
        names = (file.name for file in files if _DIGEST_PATTERN.fullmatch(file.stem))
        return cls(StoreDirectory.IMAGES.value, ("name",), (("name", hash_keys(names)),))

    @classmethod
    def from_cache_table(
        cls, table: CacheTable, *, is_exact: bool = True, **key_hashes: frozenset[str]
    ) -> Self:
        """Return a reference to the entries of `table` whose columns match `key_hashes`."""
        return cls(
            "/".join(table.directory.parts[-2:]), tuple(table.keys), tuple(key_hashes.items()), is_exact
        )
