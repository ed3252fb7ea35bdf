"""Backoff that applies to all threads, and URL credentials that reach no file or message."""

import hashlib
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import polars as pl
import pytest
from PIL import Image

from primafacie.audits.artworks.attribution import wikidata
from primafacie.audits.artworks.sources import score_tables
from primafacie.audits.artworks.sources.api import ApiCollection
from primafacie.audits.faces.sources.manifest import ManifestSource
from primafacie.errors import UserError
from primafacie.http_client import HttpClient, RetriesExhaustedError
from primafacie.images import encode_png
from primafacie.store import downloads
from primafacie.store.images import ImageCache
from primafacie.urls import redact_url
from tests.support.loopback import LoopbackHandler, LoopbackServer

SECRET = "s3cretvalue"
IMAGE = encode_png(Image.new("RGB", (8, 8), "red"))
SCORES = b"object_id,artist,gender,score_quality\n7,Ann,female,0.5\n"
NETWORK = {"requests_per_second": 10_000, "backoff_seconds": 0.001, "attempts": 2}
URL_TEMPLATES = [
    f"http://{{host}}/{{name}}?token={SECRET}",
    f"http://user:{SECRET}@{{host}}/{{name}}",
    f"HTTP://{{host}}/share/{SECRET}/{{name}}",
    f"http://{{host}}/my files/{{name}};session={SECRET}#{SECRET}",
]


class FileHandler(LoopbackHandler):
    def do_GET(self):
        self.server.requests.append(self.path + self.headers.get("Authorization", ""))
        status = 404 if "missing" in self.path else 500 if "failing" in self.path else 200
        self.reply(status, SCORES if ".csv" in self.path else IMAGE)


@pytest.fixture
def server():
    with LoopbackServer(FileHandler) as server:
        server.requests, server.host = [], server.url.removeprefix("http://")
        yield server


@pytest.fixture
def load_manifest(make_study, tmp_path):
    def load(*urls):
        table = pl.DataFrame({"face": "f", "attribute": ["base", "hat"], "path": urls})
        table.write_csv(path := tmp_path / "manifest.csv")
        return ManifestSource(make_study(faces={"source": "manifest", "manifest": path}, network=NETWORK))

    return load


def download_missing(manifest):
    urls = manifest.get_stored_images().filter(pl.col("pixels").is_null())["recipe"].to_list()
    downloads.download_images(HttpClient(**manifest.study.network.model_dump()), manifest.downloads, urls)


def assert_store_has_no_secret(store):
    files = [path for path in store.root.rglob("*") if path.is_file()]
    assert files
    for path in files:
        data = pl.read_parquet(path).write_json().encode() if path.suffix == ".parquet" else path.read_bytes()
        assert SECRET.encode() not in data, path


@pytest.mark.parametrize("attempts", [1, 3])
def test_no_thread_sends_a_request_during_retry_after(attempts):
    request_times = []

    class RateLimitedHandler(LoopbackHandler):
        def do_GET(self):
            request_times.append(time.monotonic())
            self.reply(*((429, b"", {"Retry-After": "1"}) if len(request_times) == 1 else (200, b"")))

    def send_request(_):
        with suppress(RetriesExhaustedError):
            client.request("GET", server.url, lambda response: response)

    client = HttpClient(requests_per_second=4, backoff_seconds=0.001, attempts=attempts, timeout_seconds=60)
    with LoopbackServer(RateLimitedHandler) as server, ThreadPoolExecutor(3) as pool:
        list(pool.map(send_request, range(3)))
    assert request_times[1] - request_times[0] >= 1


@pytest.mark.parametrize("template", URL_TEMPLATES)
def test_a_manifest_url_is_requested_in_full_and_never_stored(server, load_manifest, template):
    manifest = load_manifest(*(template.format(host=server.host, name=name) for name in ("a.png", "b.png")))
    download_missing(manifest)
    assert len(server.requests) == 2
    assert all(SECRET in request or "Basic" in request for request in server.requests)
    assert not manifest.get_stored_images()["pixels"].has_nulls()
    assert sorted(manifest.list_generation_keys()) == sorted(manifest.downloads.images.table.read()["recipe"])
    assert_store_has_no_secret(manifest.study.store)


@pytest.mark.parametrize("template", URL_TEMPLATES)
@pytest.mark.parametrize("name", ["missing.png", "failing.png"])
def test_a_failed_download_names_its_row_and_no_secret(server, load_manifest, caplog, template, name):
    caplog.set_level("INFO", "primafacie")
    manifest = load_manifest(f"{server.url}/a.png", template.format(host=server.host, name=name))
    with pytest.raises(UserError, match=rf"manifest\.csv, row 3: .*/{name}") as error:
        download_missing(manifest)
    assert SECRET not in str(error.value) + caplog.text


def test_a_url_of_another_scheme_is_refused_without_its_secret(load_manifest):
    with pytest.raises(UserError, match=r"row 2: there is no file ftp://127\.0\.0\.1/…/a\.png\. Paths"):
        load_manifest(*[f"ftp://user:{SECRET}@127.0.0.1/a.png"] * 2).get_stored_images()


@pytest.mark.parametrize("url", [f"http://user:{SECRET}/x@host/a.png", f"http://host/download/{SECRET}"])
def test_redaction_keeps_nothing_that_could_be_a_secret(url):
    assert SECRET not in redact_url(url)


def test_downloads_stored_under_an_unhashed_url_are_kept_until_the_decoding_changes(
    load_manifest, monkeypatch
):
    urls = [f"http://127.0.0.1/image?id={index}&token={SECRET}" for index in range(2)]
    manifest = load_manifest(*urls)
    released = ImageCache(manifest.study.store, {"maker": "download"})
    released.table.commit(released.save(urls[0], IMAGE))
    assert manifest.get_stored_images()["width"].to_list() == [8, None]
    assert [url in manifest.list_generation_keys() for url in urls] == [True, False]
    monkeypatch.setattr(downloads, "DECODING_VERSION", 2)
    assert manifest.get_stored_images()["width"].to_list() == [None, None]


@pytest.mark.parametrize("template", URL_TEMPLATES[:3])
def test_a_score_tables_url_is_never_stored_or_printed(server, make_study, template):
    def read_scores(name):
        entry = {"url": template.format(host=server.host, name=name).replace("HTTP", "http")}
        entry["sha256"] = hashlib.sha256(SCORES).hexdigest()
        study = make_study(met={"source": "scores", "scores": {"m": entry}}, network=NETWORK)
        return score_tables.ImportedScores(study).tables["m"]

    assert read_scores("a.csv").equals(read_scores("a.csv"))
    assert len(server.requests) == 1
    assert_store_has_no_secret(make_study().store)
    for name in ("missing.csv", "failing.csv", "a.png"):
        with pytest.raises(UserError, match=name) as error:
            read_scores(name)
        assert SECRET not in str(error.value)


def test_responses_stored_under_an_unhashed_url_are_found(make_study):
    cache, url = (
        score_tables.open_download_cache(make_study().store),
        f"http://127.0.0.1/a.csv?token={SECRET}",
    )
    with cache._open_pack() as append_body:
        append_body({"url": url}, SCORES)
    assert cache.fetch_body(None, url, None) == SCORES


def test_a_service_url_is_in_no_cache_namespace(make_study):
    study = make_study(
        met={"services": dict.fromkeys(["frame", "wikidata"], f"http://u:{SECRET}@127.0.0.1/x")}
    )
    for table in [*ApiCollection(study).get_cache_tables(), wikidata.open_claims_table(study)]:
        table.commit(pl.DataFrame(schema=table.schema))
    assert_store_has_no_secret(study.store)
