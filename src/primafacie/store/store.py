"""The content-addressed store of model outputs, which jobs, configs and studies share.

Files are immutable and written atomically, so concurrent jobs on a network file system need no locks.
"""

from __future__ import annotations

import errno
import io
import json
import logging
import os
import re
import shlex
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from primafacie.errors import UserError
from primafacie.hashing import digest, digest_bytes, encode_canonical_json
from primafacie.store.files import compute_sha256, get_file_identity, write_atomically
from primafacie.store.keys import FORMAT_FILE, NAMESPACE_FILE

FORMAT_VERSION = 1
BATCH_SECONDS = 30
_BATCH_NAME = re.compile(r"([0-9a-f]{32})-(\d+)\.parquet")
_TIMESTAMP_RESOLUTION_SECONDS = 2
log = logging.getLogger(__name__)
written_paths: list[Path] = []
"""The files that this process has written to any store, for the job's completion marker."""
_verified_batches: set[str] = set()
# Another job may merge batches between the listing of a directory and the reading of its files.
_retry_after_merge = retry(
    retry=retry_if_exception_type(OSError),
    stop=stop_after_attempt(8),
    wait=wait_exponential(0.02, max=1),
    reraise=True,
)


class ReadOnlyStoreError(UserError):
    """A write to a store that this process may only read."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"Cannot write to {path}: the store is read-only. "
            "Make it writable, or copy it and set store_dir to the copy."
        )


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _is_intact_batch(path: Path, expected_digest: str, expected_size: int) -> bool:
    """Compare a batch with the digest and size in its name. A process hashes an unchanged file once."""
    identity, stat = get_file_identity(path), path.stat()
    if identity in _verified_batches:
        return True
    try:
        if stat.st_size != expected_size or not compute_sha256(path).startswith(expected_digest):
            return False
    except PermissionError:
        raise UserError(f"Cannot read {path}: permission denied. Ask its owner for read access.") from None
    # A second write within the file system's timestamp resolution would leave the identity unchanged.
    if time.time() - stat.st_ctime > _TIMESTAMP_RESOLUTION_SECONDS:
        _verified_batches.add(identity)
    return True


def scan_batches(batches: Sequence[Path]) -> pl.LazyFrame:
    """Scan `batches` with every column that any of them has, for code that has no schema."""
    return pl.concat([pl.scan_parquet(batch, glob=False) for batch in batches], how="diagonal")


@dataclass(frozen=True)
class Store:
    """A store at the directory `root`, which is created by the first write."""

    root: Path

    def __post_init__(self) -> None:
        if (version := self._read_format()) and version > FORMAT_VERSION:
            raise UserError(
                f"The store {self.root} has format {version}, and this version reads up to {FORMAT_VERSION}. "
                "Upgrade primafacie, or set store_dir to another directory."
            )
        # The result of `mv OLD/store ROOT` when ROOT exists. Its entries would be computed again.
        if (nested_store := self.root / "store").joinpath(FORMAT_FILE).is_file():
            source, destination = (shlex.quote(str(path)) for path in (nested_store, self.root))
            raise UserError(
                f"The store {self.root} contains another store, {nested_store}, whose entries would not be "
                "reused. Move it back, or merge the two: "
                f"rsync -a --ignore-existing {source}/ {destination}/ && rm -r {source}"
            )

    def _read_format(self) -> int | None:
        marker = self.root / FORMAT_FILE
        try:
            return int(json.loads(marker.read_bytes())["format"])
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError) as error:
            _warn_once(
                f"{marker} is corrupt ({error}). Format {FORMAT_VERSION} is assumed; "
                "the next write restores it."
            )
            return None
        except OSError as error:
            raise UserError(f"Cannot read {marker}: {error.strerror}. Check store_dir.") from None

    def require_writable(self) -> None:
        """Raise `ReadOnlyStoreError` if new entries could not be stored."""
        if self.root.exists() and not os.access(self.root, os.W_OK):
            raise ReadOnlyStoreError(self.root)

    def write(self, path: Path, data: bytes, *, replace: bool = True) -> None:
        """Write a file of the store atomically.

        Raises:
            ReadOnlyStoreError: The permissions or the file system forbid the write.
        """
        try:
            if self._read_format() is None:
                write_atomically(self.root / FORMAT_FILE, encode_canonical_json({"format": FORMAT_VERSION}))
            write_atomically(path, data, replace=replace)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EROFS):
                raise ReadOnlyStoreError(path) from None
            raise
        written_paths.append(path)

    def get_table(
        self, kind: str, namespace: Mapping[str, Any], keys: Sequence[str], schema: Mapping
    ) -> CacheTable:
        """Return a table of the store. Nothing is read or written.

        Args:
            kind: The top-level directory, a `StoreDirectory`.
            namespace: Everything besides `keys` that determines the values: model, revision, precision.
            keys: The columns that identify an entry.
            schema: The polars type of each column, including `keys`.
        """
        return CacheTable(self, self.root / kind / digest(namespace), namespace, list(keys), dict(schema))


@dataclass(frozen=True)
class CacheTable:
    """The entries of one namespace, stored as a directory of Parquet batches."""

    store: Store
    directory: Path
    namespace: Mapping[str, Any]
    keys: list[str]
    schema: dict

    def _list_batches(self) -> tuple[list[Path], list[Path]]:
        """Return the intact batches and the corrupt ones."""
        intact: list[Path] = []
        corrupt: list[Path] = []
        for path in sorted(self.directory.iterdir()) if self.directory.is_dir() else ():
            if name := _BATCH_NAME.fullmatch(path.name):
                (intact if _is_intact_batch(path, name[1], int(name[2])) else corrupt).append(path)
        for path in corrupt:
            _warn_once(f"{path} does not match its digest and is ignored; its entries count as missing.")
        return intact, corrupt

    @_retry_after_merge
    def list_batches(self) -> list[Path]:
        """Return the batches that match the digest and size in their name."""
        return self._list_batches()[0]

    @_retry_after_merge
    def list_corrupt_batches(self) -> list[Path]:
        """Return the batches that `list_batches` omits."""
        return self._list_batches()[1]

    @_retry_after_merge
    def _query(self, query: Callable[[pl.LazyFrame], pl.LazyFrame]) -> pl.DataFrame:
        schema = self.schema | {"written": pl.Int64}
        if batches := self._list_batches()[0]:
            # A column that was added to the schema after a batch was written reads as null.
            scan = pl.scan_parquet(
                batches, glob=False, schema=schema, missing_columns="insert", extra_columns="ignore"
            )
            return query(scan).collect()
        return query(pl.LazyFrame(schema=schema)).collect()

    def read(self, **requested: Sequence[Any] | pl.Series) -> pl.DataFrame:
        """Return the entries, oldest first. Of entries with the same keys, only the oldest is returned.

        Args:
            **requested: For each column to filter on, the values to keep.
        """
        return self.read_with_timestamps(**requested).drop("written")

    def read_with_timestamps(self, **requested: Sequence[Any] | pl.Series) -> pl.DataFrame:
        """Like `read`, with the column `written`: the commit time in nanoseconds since the epoch."""
        filters = [
            pl.col(name).is_in(pl.Series(values, dtype=self.schema[name]).implode())
            for name, values in requested.items()
        ]
        entries = self._query(lambda scan: scan.filter(True, *filters))
        return entries.sort("written", *self.keys).unique(self.keys, keep="first", maintain_order=True)

    def get_cached_mask(
        self, where: pl.Expr | bool = True, /, **axes: Sequence[str] | pl.Series
    ) -> np.ndarray:
        """Return a boolean array that is true where an entry exists.

        Args:
            where: A filter on the entries.
            **axes: For each axis of the array, a column and its values. A null value gives False.
        """
        values = {name: pl.Series(axis, dtype=pl.String) for name, axis in axes.items()}
        enums = {name: pl.Enum(axis.drop_nulls().unique()) for name, axis in values.items()}
        # Nulls are mapped to an extra last index on each axis, which stays False.
        is_cached = np.zeros([len(enum.categories) + 1 for enum in enums.values()], dtype=bool)
        codes = [pl.col(name).cast(enum, strict=False).to_physical() for name, enum in enums.items()]
        indices = self._query(lambda scan: scan.filter(where).select(codes).drop_nulls())
        is_cached[tuple(column.to_numpy() for column in indices)] = True
        for axis_index, (name, axis) in enumerate(values.items()):
            requested = axis.cast(enums[name]).to_physical().cast(pl.Int64).fill_null(-1)
            is_cached = is_cached.take(requested.to_numpy(), axis_index)
        return is_cached

    def commit(self, entries: pl.DataFrame) -> Path:
        """Write `entries` as one batch, and return its path."""
        if not (namespace_path := self.directory / NAMESPACE_FILE).exists():
            self.store.write(namespace_path, encode_canonical_json(self.namespace))
        typed = entries.select(pl.col(name).cast(dtype) for name, dtype in self.schema.items())
        return self._write(typed.with_columns(written=pl.lit(time.time_ns(), pl.Int64)))

    def _write(self, entries: pl.DataFrame) -> Path:
        buffer = io.BytesIO()
        entries.sort(self.keys).write_parquet(buffer, row_group_size=65_536)
        data = buffer.getvalue()
        path = self.directory / f"{digest_bytes(data)}-{len(data)}.parquet"
        self.store.write(path, data)
        return path

    @_retry_after_merge
    def merge(self, batches: Sequence[Path] | None = None, keep: pl.Expr | None = None) -> None:
        """Replace batches with one file, which is written before any of them is deleted.

        Args:
            batches: The batches to merge; by default all. Those that are corrupt, or that another
                process has merged, are skipped, so that corrupt data never gets a valid digest.
            keep: A filter on the entries; by default all are kept.
        """
        intact = set(self._list_batches()[0])
        sources = sorted(intact if batches is None else intact.intersection(batches))
        if len(sources) > (1 if keep is None else 0):
            entries = scan_batches(sources).filter(True if keep is None else keep)
            for batch in set(sources) - {self._write(entries.collect())}:
                batch.unlink(missing_ok=True)

    @contextmanager
    def open_writer(self, batch_size: int) -> Iterator[BatchWriter]:
        """Yield a writer that is flushed on exit, even after an error. On success its batches are merged."""
        writer = BatchWriter(self, batch_size)
        try:
            yield writer
        finally:
            writer.flush()
        if len(writer.committed_batches) > 1:
            self.merge(writer.committed_batches)


@dataclass
class BatchWriter:
    """Buffers entries, and commits them after `batch_size` images or `BATCH_SECONDS`."""

    table: CacheTable
    batch_size: int
    committed_batches: list[Path] = field(default_factory=list)
    _pending: list[pl.DataFrame] = field(default_factory=list)
    _image_count: int = 0
    _last_flush_time: float = field(default_factory=time.monotonic)

    def add(self, entries: pl.DataFrame, image_count: int = 1) -> None:
        """Buffer the `entries` of `image_count` images, and flush if a limit is reached."""
        self._pending.append(entries)
        self._image_count += image_count
        if self._image_count >= self.batch_size or time.monotonic() - self._last_flush_time > BATCH_SECONDS:
            self.flush()

    def flush(self) -> None:
        """Commit the buffered entries."""
        if self._pending:
            self.committed_batches.append(self.table.commit(pl.concat(self._pending, how="vertical_relaxed")))
        self._pending, self._image_count, self._last_flush_time = [], 0, time.monotonic()
