import hashlib
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from primafacie.errors import UserError
from primafacie.hashing import digest
from primafacie.store.file_hashes import compute_content_digest, get_sha256s
from primafacie.store.http_cache import HttpCache
from primafacie.store.store import Store
from tests.support.file_faults import flip_bit, make_read_only

SCHEMA = {"row": pl.String, "column": pl.String, "value": pl.Int64}
NAMES = st.sampled_from("abcde")


def open_table(directory, version=1):
    return Store(Path(directory)).get_table("entries", {"version": version}, ["row", "column"], SCHEMA)


def build_entries(*rows):
    return pl.DataFrame(rows, schema=SCHEMA, orient="row")


@given(
    st.lists(st.tuples(NAMES, NAMES, st.integers(0, 9)), max_size=12), st.lists(st.none() | NAMES, max_size=6)
)
def test_the_store_is_a_dictionary_in_which_the_first_writer_wins(entries, requested):
    with tempfile.TemporaryDirectory() as directory:
        table, expected = open_table(directory), {}
        with table.open_writer(batch_size=1) as writer:
            for row, column, value in entries:
                writer.add(build_entries((row, column, value)))
                expected.setdefault((row, column), value)
        assert {(row, column): value for row, column, value in table.read().rows()} == expected
        is_cached = table.get_cached_mask(row=requested, column=["a", "b"])
        assert is_cached.tolist() == [[(row, column) in expected for column in "ab"] for row in requested]
        assert len(table.list_batches()) <= 1


def test_namespaces_do_not_share_entries(tmp_path):
    open_table(tmp_path, 1).commit(build_entries(("a", "b", 1)))
    assert open_table(tmp_path, 2).read().is_empty()


def test_a_truncated_batch_counts_as_missing_and_the_rest_is_kept(tmp_path):
    table = open_table(tmp_path)
    table.commit(build_entries(("a", "x", 1)))
    truncated = table.commit(build_entries(("b", "x", 2)))
    truncated.write_bytes(truncated.read_bytes()[:100])
    assert table.get_cached_mask(row=["a", "b"]).tolist() == [True, False]


def test_a_failing_job_keeps_its_open_batch(tmp_path):
    table = open_table(tmp_path)
    with pytest.raises(SystemExit), table.open_writer(batch_size=100) as writer:
        writer.add(build_entries(("a", "x", 1)))
        raise SystemExit
    assert table.read().height == 1


def test_a_store_from_a_later_version_is_refused(tmp_path):
    (tmp_path / "format.json").write_text('{"format": 99}')
    with pytest.raises(UserError, match="Upgrade primafacie"):
        Store(tmp_path)


@given(st.integers(0, 10_000))
def test_a_batch_with_any_flipped_bit_counts_as_missing_and_is_replaced(offset):
    with tempfile.TemporaryDirectory() as directory:
        table = open_table(directory)
        table.commit(build_entries(("a", "x", 1)))
        batch = table.commit(build_entries(("b", "x", 2)))
        assert table.read().height == 2
        flip_bit(batch, offset)
        assert table.get_cached_mask(row=["a", "b"]).tolist() == [True, False]
        table.commit(build_entries(("b", "x", 3)))
        assert table.read().rows() == [("a", "x", 1), ("b", "x", 3)]


def test_a_zero_filled_batch_is_named_and_never_merged(tmp_path, caplog):
    table = open_table(tmp_path)
    batches = [table.commit(build_entries((row, "x", 1))) for row in "abc"]
    batches[0].write_bytes(bytes(batches[0].stat().st_size))
    table.merge(batches)
    assert table.read()["row"].to_list() == ["b", "c"]
    assert table.list_corrupt_batches() == batches[:1]
    assert caplog.text.count(str(batches[0])) == 1


def test_batches_from_before_a_new_column_are_read_and_merged(tmp_path):
    old_table = open_table(tmp_path)
    new_table = replace(old_table, schema=SCHEMA | {"note": pl.String})
    old_table.commit(build_entries(("a", "x", 1)))
    new_table.commit(build_entries(("b", "x", 2)).with_columns(note=pl.lit("new")))
    assert new_table.read()["note"].to_list() == [None, "new"]
    old_table.merge()
    assert new_table.read()["note"].to_list() == [None, "new"]


@pytest.mark.parametrize("content", [b"", bytes(12), b"{}", b"[]", b'{"format": null}', b"\xff\xfe\x00"])
def test_a_corrupt_format_file_is_named_and_restored(tmp_path, caplog, content):
    open_table(tmp_path).commit(build_entries(("a", "x", 1)))
    (marker := tmp_path / "format.json").write_bytes(content)
    table = open_table(tmp_path)
    assert table.read().height == 1
    assert str(marker) in caplog.text
    table.commit(build_entries(("b", "x", 1)))
    assert marker.read_bytes() == b'{"format":1}'


def test_a_read_only_store_serves_its_entries_and_names_the_path_of_a_write(tmp_path):
    table = open_table(tmp_path / "store")
    table.commit(build_entries(("a", "x", 1)))
    (user_file := tmp_path / "table.csv").write_text("a,b")
    with make_read_only(table.store.root):
        assert table.read().height == 1
        assert compute_content_digest(table.store, user_file) == digest(
            [], [hashlib.sha256(b"a,b").hexdigest()]
        )
        with pytest.raises(UserError, match=f"{table.directory}.* is read-only"):
            table.commit(build_entries(("b", "x", 1)))
        with pytest.raises(UserError, match="is read-only"):
            table.store.require_writable()


def test_concurrent_planners_share_the_cache_of_file_digests(tmp_path, monkeypatch):
    monkeypatch.setattr("primafacie.store.file_hashes._MAX_UNMERGED_BATCHES", 2)
    store, paths = Store(tmp_path / "store"), [tmp_path / f"{index}.csv" for index in range(60)]
    for path in paths:
        path.write_text(path.name)
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(lambda path: get_sha256s(store, [path])[0], paths))
    assert actual == [hashlib.sha256(path.name.encode()).hexdigest() for path in paths]


def test_a_flipped_bit_in_a_packed_download_names_the_pack(tmp_path):
    cache, urls = HttpCache(Store(tmp_path), "records", {}), pl.DataFrame({"url": ["http://localhost/1"]})
    with cache._open_pack() as append_body:
        append_body(urls.row(0, named=True), b'{"objectBeginDate": 1800}')
    locations = cache.find(urls)
    assert list(cache.read_bodies(locations)) == [b'{"objectBeginDate": 1800}']
    flip_bit(pack := Path(locations["path"].item()), -3)
    with pytest.raises(UserError, match=f"{pack} is corrupt"):
        list(cache.read_bodies(locations))
    pack.unlink()
    assert cache.list_missing_urls(urls["url"]) == urls["url"].to_list()


def test_a_store_that_was_moved_into_another_is_refused(tmp_path):
    open_table(tmp_path / "store").commit(build_entries(("a", "b", 1)))
    with pytest.raises(UserError, match=r"contains another store.*rsync"):
        Store(tmp_path)
