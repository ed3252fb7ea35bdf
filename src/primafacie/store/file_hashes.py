"""Cached digests of users' files, so that planning reads each unchanged file only once."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import polars as pl
from tqdm import tqdm

from primafacie.errors import UserError
from primafacie.hashing import digest
from primafacie.store.files import compute_sha256, get_file_identity
from primafacie.store.keys import StoreDirectory
from primafacie.store.store import CacheTable, ReadOnlyStoreError, Store

_MAX_UNMERGED_BATCHES = 32
_SHA256_NAMESPACE, _SHA256_SCHEMA = {"of": "bytes"}, {"sha256": pl.String}


def _get_table(store: Store, namespace: dict, schema: dict) -> CacheTable:
    return store.get_table(StoreDirectory.FILES, namespace, ["file"], {"file": pl.String} | schema)


def describe_files_cached(
    store: Store, namespace: dict, schema: dict, describe: Callable[[Path], dict], paths: Sequence[Path]
) -> pl.DataFrame:
    """Return one row for each of `paths`, in order, calling `describe` only for new or changed files.

    Args:
        store: The store that caches the rows. If it is read-only, new rows are not cached.
        namespace: Identifies `describe` and its version.
        schema: The columns that `describe` returns.
        describe: Computes the row of one file. It is called in several threads.
        paths: The files to describe.
    """
    table = _get_table(store, namespace, schema)
    files = pl.DataFrame({"file": [get_file_identity(path) for path in paths]}, schema={"file": pl.String})
    entries = table.read(file=files["file"])
    cached_identities = set(entries["file"])
    if missing := {
        file: path for file, path in zip(files["file"], paths, strict=True) if file not in cached_identities
    }:
        with ThreadPoolExecutor() as pool:
            descriptions = tqdm(
                pool.map(describe, missing.values()), "Reading new files", len(missing), delay=2
            )
            new_entries = pl.DataFrame(
                [{"file": identity} | row for identity, row in zip(missing, descriptions, strict=True)],
                schema=table.schema,
            )
        with suppress(ReadOnlyStoreError):
            table.commit(new_entries)
            if len(table.list_batches()) > _MAX_UNMERGED_BATCHES:
                table.merge()
        entries = pl.concat([entries, new_entries])
    return files.join(entries, on="file", how="left", maintain_order="left").drop("file")


def get_sha256s(store: Store, paths: Sequence[Path]) -> list[str]:
    """Return the SHA-256 of each file, in order. Only changed files are read."""
    hashes = describe_files_cached(
        store, _SHA256_NAMESPACE, _SHA256_SCHEMA, lambda path: {"sha256": compute_sha256(path)}, paths
    )
    return hashes["sha256"].to_list()


def list_cached_sha256s(store: Store, file_name: str) -> list[str]:
    """Return every SHA-256 that the store has cached for a file of this base name, newest first."""
    entries = _get_table(store, _SHA256_NAMESPACE, _SHA256_SCHEMA).read()
    return entries.filter(pl.col("file").str.ends_with(f":{file_name}"))["sha256"].reverse().to_list()


def list_visible_files(directory: Path) -> list[Path]:
    """Return the sorted relative paths of the files under `directory` that are not hidden."""
    names = sorted(file.relative_to(directory) for file in directory.rglob("*") if file.is_file())
    return [name for name in names if not any(part.startswith(".") for part in name.parts)]


def compute_content_digest(store: Store, path: Path | None) -> str | None:
    """Return the digest of a file, or of a directory's visible files; None if `path` is None.

    Snakemake's timestamp comparison does not detect a file that is replaced by an older one.

    Raises:
        UserError: `path` does not exist.
    """
    if path is None:
        return None
    if not path.exists():
        raise UserError(f"{path} does not exist. Paths in the config are relative to the working directory.")
    names = list_visible_files(path)
    return digest(names, get_sha256s(store, [path / name for name in names] if path.is_dir() else [path]))
