"""Redaction and cache keys of URLs. Any part of a user's URL can contain a credential."""

import re
from collections.abc import Iterable

import polars as pl

from primafacie.hashing import digest

_URL = re.compile(r"\b([a-z][a-z0-9+.-]{0,20}://)(?:[^/?#]*@)?([^/?#]*)(.*)", re.IGNORECASE | re.DOTALL)
_HOST = re.compile(r"(?:[\w.-]+|\[[\da-f:]+\])(?::\d{1,5})?", re.IGNORECASE)
_FILE_NAME = re.compile(
    r"\d{1,10}|[\w.%-]{1,60}\.(?:png|jpe?g|webp|csv|tsv|parquet|xlsx?|ods|php)", re.IGNORECASE
)
_PUBLIC_URL = re.compile(
    r"https://(?:(?:collectionapi|images)\.metmuseum\.org|www\.wikidata\.org"
    r"|media\.githubusercontent\.com/media/metmuseum)/[^?#]*"
)


def _redact_match(match: re.Match[str]) -> str:
    scheme, host, rest = match.groups()
    if _PUBLIC_URL.fullmatch(match[0]):
        return match[0]
    if not _HOST.fullmatch(host) or "@" in rest:  # a password with an unescaped / or #
        return f"{scheme}…"
    name = re.split("[?#;]", rest)[0].rpartition("/")[2]
    return scheme + host + "/…" * bool(rest) + f"/{name}" * bool(_FILE_NAME.fullmatch(name))


def redact_url(value: object) -> str:
    """Return `value` as text. A URL is reduced to its host and file name, unless it is a public service's."""
    return _URL.sub(_redact_match, str(value))


def get_url_key(url: str) -> str:
    """Return the cache key of a download: a digest, unless the URL is a public service's."""
    return url if _PUBLIC_URL.fullmatch(url) else f"url:{digest(url)}"


def list_url_keys(urls: Iterable[str | None]) -> pl.DataFrame:
    """Return each `url` with each `key` that it may be stored under. Version 0.1 used the URL itself."""
    rows = [
        (url, key) for url in dict.fromkeys(urls) if url for key in dict.fromkeys([url, get_url_key(url)])
    ]
    return pl.DataFrame(rows, schema={"url": pl.String, "key": pl.String}, orient="row")
