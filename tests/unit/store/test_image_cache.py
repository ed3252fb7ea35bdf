"""A corrupt image in the store counts as missing."""

import os
import time
from pathlib import Path

import polars as pl
import pytest
from PIL import Image

from primafacie.errors import UserError
from primafacie.images import compute_pixel_digest, list_image_refs
from primafacie.store.images import ImageCache
from primafacie.store.store import Store
from tests.support.file_faults import flip_bit

IMAGE = Image.linear_gradient("L").convert("RGB")
KEYS = pl.DataFrame({"recipe": ["key"]})


@pytest.fixture
def cache(tmp_path):
    cache = ImageCache(Store(tmp_path), {})
    cache.table.commit(cache.save("key", IMAGE))
    # File timestamps come from a coarser clock than commit times.
    time.sleep(0.02)
    return cache


def test_planning_hashes_no_unmodified_image(cache, monkeypatch):
    monkeypatch.delattr("primafacie.store.images.get_sha256s")
    assert not cache.find(KEYS)["pixels"].has_nulls()


def test_a_truncated_image_counts_as_missing(cache):
    assert cache.find(KEYS)["pixels"].item() == compute_pixel_digest(IMAGE)
    Path(cache.find(KEYS)["path"].item()).write_bytes(b"x")
    assert cache.find(KEYS)["pixels"].item() is None


def test_a_modified_image_is_missing_only_if_its_content_changed(cache):
    path = Path(cache.find(KEYS)["path"].item())
    os.utime(path)
    assert not cache.find(KEYS)["pixels"].has_nulls()
    path.write_bytes(bytes(path.stat().st_size))
    assert cache.find(KEYS)["pixels"].has_nulls()
    cache.table.commit(cache.save("key", IMAGE))
    assert list_image_refs(cache.find(KEYS))[0].load().tobytes() == IMAGE.tobytes()


def test_silent_corruption_stops_the_job_that_loads_the_image_and_the_next_plan_replaces_it(cache):
    [image_ref] = list_image_refs(cache.find(KEYS))
    flip_bit(Path(image_ref.path), 100)
    with pytest.raises(UserError, match=image_ref.path):
        image_ref.load()
    assert cache.find(KEYS)["pixels"].has_nulls()
