"""Drawn portraits, in which an edit changes exactly one thing by construction."""

import json
from functools import cache, cached_property
from importlib.resources import files
from typing import Any, override

import polars as pl
from PIL.Image import Image

from primafacie.audits.faces.design import plan_edits
from primafacie.audits.faces.sources.base import ImageSource
from primafacie.config.portraits import PortraitOptions
from primafacie.config.stimuli import BASE
from primafacie.config.study import StudyConfig
from primafacie.hashing import derive_seed, encode_canonical_json
from primafacie.images import open_image
from primafacie.store.images import ImageCache
from primafacie.store.metrics import ProgressRecorder
from primafacie.store.store import CacheTable

VERSION = 1  # Increment when the code or the pinned DiceBear version alters the drawn pixels.


@cache
def _load_style() -> Any:
    from dicebear import Style

    return Style(json.loads(files("dicebear_styles").joinpath("avataaars.json").read_text("utf-8")))


def draw_portrait(options: PortraitOptions) -> Image:
    """Render the portrait that the DiceBear `options` describe."""
    from dicebear import Avatar
    from resvg_py import svg_to_bytes

    # A beard has the colour of the hair.
    svg = Avatar(_load_style(), {"facialHairColor": options["hairColor"], **options}).to_string()
    return open_image(bytes(svg_to_bytes(svg_string=svg, skip_system_fonts=True)))


class IllustratedSource(ImageSource):
    """The source `illustrate`. An image's generation key is the JSON of its options."""

    job_id = "portraits"

    def __init__(self, study: StudyConfig) -> None:
        self.study, self.style = study, study.faces.portraits
        self.image_cache = ImageCache(study.store, {"maker": "avataaars", "version": VERSION})

    def get_base_options(self, face: dict[str, Any]) -> PortraitOptions:
        """Return the DiceBear options of a base, given its `face` and its demographics."""
        choices = dict(self.style.varied)
        for name, groups in self.style.demographics.items():
            choices |= groups[face[name]]
        selected = {
            key: values[derive_seed(face["face"], key) % len(values)] for key, values in choices.items()
        }
        return self.style.fixed | selected

    @cached_property
    @override
    def planned(self) -> pl.DataFrame:
        grid = {name: list(groups) for name, groups in self.style.demographics.items()}
        drawable = [row for row in self.study.faces.judged_attributes if row.attribute in self.style.edits]
        plan = plan_edits(grid, self.study.faces.count, drawable, self.study.faces.attribute_counts)
        faces = plan.filter(attribute=BASE)
        bases = {face["face"]: self.get_base_options(face) for face in faces.iter_rows(named=True)}
        generation_keys = [
            encode_canonical_json(bases[face] | self.style.edits.get(attribute, {})).decode()
            for face, attribute in plan.select("face", "attribute").iter_rows()
        ]
        return plan.with_columns(recipe=pl.Series(generation_keys))

    @override
    def get_stored_images(self) -> pl.DataFrame:
        return self.image_cache.find(self.planned)

    @override
    def list_cache_tables(self) -> list[CacheTable]:
        return [self.image_cache.table, *super().list_cache_tables()]

    def draw_missing_images(self) -> None:
        """Draw and cache the portraits that are not cached."""
        missing = (
            self.get_stored_images().filter(pl.col("pixels").is_null())["recipe"].unique(maintain_order=True)
        )
        recorder = ProgressRecorder(self.study.store, "draw", "portraits", len(missing))
        with self.image_cache.table.open_writer(self.study.shards.batch) as writer:
            for generation_key in missing:
                entry = self.image_cache.save(generation_key, draw_portrait(json.loads(generation_key)))
                recorder.record_computed()
                writer.add(entry)
