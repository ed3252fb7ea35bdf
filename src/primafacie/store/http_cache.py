"""Cache of HTTP response bodies, which are appended to pack files to limit the number of files."""

import os
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import httpx
import polars as pl

from primafacie.errors import UserError
from primafacie.hashing import digest_bytes
from primafacie.http_client import HttpClient, RetriesExhaustedError
from primafacie.store.keys import StoreDirectory
from primafacie.store.metrics import ProgressRecorder
from primafacie.store.store import CacheTable, Store
from primafacie.urls import get_url_key, list_url_keys

_PACK_SIZE = 250
_MAX_CONSECUTIVE_FAILURES = 3
_LOCATION_SCHEMA = {"url": pl.String, "file": pl.String, "offset": pl.Int64, "bytes": pl.Int64}

ResponseDescriber = Callable[[httpx.Response], dict[str, Any]]
"""Returns the columns to store with a body, or raises `TransientError` if the response is invalid."""


def read_packed_body(path: str, offset: int, size: int) -> bytes:
    """Return `size` bytes at `offset` of a pack file."""
    with Path(path).open("rb") as pack:
        pack.seek(offset)
        return pack.read(size)


@dataclass(frozen=True)
class HttpCache:
    """Response bodies by URL. An entry is committed only after its body is synced to a pack file.

    Attributes:
        store: The store that holds the packs and their index.
        kind: The type of resource, part of the cache namespace.
        schema: The columns that a `ResponseDescriber` returns.
        version: Part of the cache namespace.
    """

    store: Store
    kind: str
    schema: Mapping[str, Any]
    version: int = 1

    @property
    def table(self) -> CacheTable:
        """The index from URL keys to locations in the packs, which are in its directory."""
        namespace = {"of": self.kind, "version": self.version}
        return self.store.get_table(
            StoreDirectory.REPLIES, namespace, ["url", "file"], _LOCATION_SCHEMA | dict(self.schema)
        )

    @property
    def _table_with_digests(self) -> CacheTable:
        """`table` with each body's `digest`, which is null in entries that release 0.2.0 wrote."""
        return replace(self.table, schema=self.table.schema | {"digest": pl.String})

    def find(self, table: pl.DataFrame) -> pl.DataFrame:
        """Join `path`, `offset`, `bytes` and `schema` on `url`; null for a missing or truncated body."""
        cache_table = self.table
        sizes = {pack.name: pack.stat().st_size for pack in cache_table.directory.glob("*.pack")}
        size = pl.col("file").replace_strict(sizes, default=-1, return_dtype=pl.Int64)
        keys = list_url_keys(table["url"])
        entries = (
            cache_table.read(url=keys["key"])
            .with_columns(pl.col("url").replace_strict(keys["key"], keys["url"], return_dtype=pl.String))
            .filter(pl.col("offset") + pl.col("bytes") <= size)
            .unique("url", keep="first")
            .with_columns(path=pl.lit(f"{cache_table.directory}/") + pl.col("file"))
        )
        return table.join(entries.drop("file"), on="url", how="left", maintain_order="left")

    def read_bodies(self, locations: pl.DataFrame) -> Iterator[bytes]:
        """Yield the body of each row that `find` returned.

        Raises:
            UserError: A body does not match its digest.
        """
        entries = self._table_with_digests.read().select("file", "offset", "bytes", "digest")
        digests = {row[:3]: row[3] for row in entries.iter_rows()}
        for path, offset, size in locations.select("path", "offset", "bytes").iter_rows():
            body = read_packed_body(path, offset, size)
            if digests.get((Path(path).name, offset, size)) not in (None, digest_bytes(body)):
                raise UserError(f"{path} is corrupt. Delete it and run again to download its content.")
            yield body

    def list_missing_urls(self, urls: Sequence[str] | pl.Series) -> list[str]:
        """Return the distinct non-null `urls` that are not cached, in order."""
        requested = pl.DataFrame({"url": urls}, schema={"url": pl.String}).drop_nulls()
        return (
            self.find(requested.unique(maintain_order=True)).filter(pl.col("path").is_null())["url"].to_list()
        )

    @contextmanager
    def _open_pack(self) -> Iterator[Callable[[dict[str, Any], bytes], None]]:
        cache_table, name = self._table_with_digests, f"{uuid.uuid4().hex}.pack"
        pack: BinaryIO | None = None

        def append_body(entry: dict[str, Any], body: bytes) -> None:
            nonlocal pack
            if pack is None:
                self.store.write(cache_table.directory / name, b"")
                pack = (cache_table.directory / name).open("ab")
            location = {"file": name, "offset": pack.tell(), "bytes": len(body), "digest": digest_bytes(body)}
            pack.write(body)
            pack.flush()
            os.fsync(pack.fileno())
            writer.add(pl.DataFrame([entry | location], schema=cache_table.schema))

        try:
            with cache_table.open_writer(batch_size=1) as writer:
                yield append_body
        finally:
            if pack:
                pack.close()

    def fetch(
        self, client: HttpClient, urls: Sequence[str] | pl.Series, describe: ResponseDescriber
    ) -> dict[str, RetriesExhaustedError]:
        """Download the missing `urls`, stopping after `_MAX_CONSECUTIVE_FAILURES` invalid responses.

        Returns:
            The error of each URL whose content was invalid in every attempt.

        Raises:
            RetriesExhaustedError: The server was unreachable or refused a request. No more are sent.
        """
        missing, failed_urls, consecutive_failures = self.list_missing_urls(urls), {}, 0
        progress = ProgressRecorder(self.store, "download", self.kind, len(missing), unit="file")
        for start in range(0, len(missing), _PACK_SIZE):
            with self._open_pack() as append_body:
                for url in missing[start : start + _PACK_SIZE]:
                    try:
                        entry, body = client.request("GET", url, partial(_parse_response, describe))
                    except RetriesExhaustedError as error:
                        failed_urls[url], consecutive_failures = error, consecutive_failures + 1
                        if not error.has_response:
                            raise
                        if consecutive_failures == _MAX_CONSECUTIVE_FAILURES:
                            return failed_urls
                    else:
                        append_body(entry | {"url": get_url_key(url)}, body)
                        progress.record_computed()
                        consecutive_failures = 0
        return failed_urls

    def fetch_body(self, client: HttpClient, url: str, describe: ResponseDescriber) -> bytes:
        """Return the body of `url`, downloading it if it is not cached."""
        if failed_urls := self.fetch(client, [url], describe):
            raise failed_urls[url]
        return next(self.read_bodies(self.find(pl.DataFrame({"url": [url]}))))


def _parse_response(describe: ResponseDescriber, response: httpx.Response) -> tuple[dict[str, Any], bytes]:
    return describe(response), response.content
