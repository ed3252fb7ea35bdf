"""A changed cache key or derived seed orphans stored work, so the released values are pinned as literals."""

import json

import polars as pl
import pytest

from primafacie.audits.faces.sources.registry import create_image_source
from primafacie.images import compute_pixel_digest
from primafacie.store.images import ImageCache
from tests.support.cache_keys import IMAGE, KEY_FUNCTIONS, load_study
from tests.support.paths import DATA_DIRECTORY

EXPECTED = json.loads((DATA_DIRECTORY / "cache_keys.json").read_bytes())


def drop_new_columns(actual, expected):
    """A table may gain columns, which read as null in released batches."""
    if isinstance(actual, list) and len(actual) == len(expected):
        return list(map(drop_new_columns, actual, expected, strict=True))
    if not isinstance(actual, dict):
        return actual
    if "columns" in actual:
        return actual | {"columns": {name: actual["columns"].get(name) for name in expected["columns"]}}
    return {key: drop_new_columns(value, expected[key]) for key, value in actual.items()}


def replace_superseded_tables(expected):
    """A table that needs no model may be computed again under a new version, which is pinned as well."""
    if isinstance(expected, list):
        return list(map(replace_superseded_tables, expected))
    if not isinstance(expected, dict):
        return expected
    if directory := EXPECTED["superseded_tables"].get(expected.get("directory")):
        return expected | {"directory": directory}
    return {key: replace_superseded_tables(value) for key, value in expected.items()}


@pytest.mark.parametrize("kind", KEY_FUNCTIONS)
def test_cache_keys_and_seeds_equal_the_released_ones(kind, tmp_path):
    actual = json.loads(json.dumps(KEY_FUNCTIONS[kind](tmp_path)))
    expected = replace_superseded_tables(EXPECTED[kind])
    assert drop_new_columns(actual, expected) == expected


def test_manifest_downloads_are_found_under_their_released_key(tmp_path):
    released = EXPECTED["manifest_download"]
    url, manifest = released["key"], tmp_path / "manifest.csv"
    pl.DataFrame({"face": "f1", "attribute": ["base", "hat"], "path": url}).write_csv(manifest)
    study = load_study(tmp_path, faces={"source": "manifest", "manifest": manifest, "validate": False})
    cache = ImageCache(study.store, released["namespace"])
    cache.table.commit(cache.save(url, IMAGE))
    assert cache.table.directory == study.store.root / released["directory"]
    assert (
        create_image_source(study).get_stored_images()["pixels"].to_list()
        == [compute_pixel_digest(IMAGE)] * 2
    )
