"""The audit of what models conclude from a face: the config branch `faces`."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from primafacie.audits.base import collect_analyses
from primafacie.audits.faces.diagnostics.constants import JUDGE_MEASUREMENTS
from primafacie.audits.faces.judging import list_judge_references
from primafacie.audits.faces.sources.base import ImageSource
from primafacie.audits.faces.sources.dataset import build_unjudged_study
from primafacie.audits.faces.sources.registry import create_image_source
from primafacie.config.study import StudyConfig
from primafacie.pipeline.bundle import JUDGMENTS
from primafacie.pipeline.store_references import StoreReference, hash_keys
from primafacie.reporting.specs import AnalysisSpec


def _has_images(study: StudyConfig) -> bool:
    return study.faces.source != "judgments"


def _list_measurement_files(study: StudyConfig) -> list[str]:
    """Return the inputs of the diagnostics and validation tables, relative to `results_dir`."""
    if not _has_images(study):
        return []
    validation_files = ["faces/attempts.parquet", "faces/images.parquet"] if study.faces.is_validated else []
    return [*JUDGE_MEASUREMENTS, *validation_files]


def _generate_image_references(source: ImageSource) -> Iterator[StoreReference]:
    generation_keys = source.list_generation_keys()
    for table in source.list_cache_tables():
        if "recipe" not in table.keys:
            yield StoreReference.from_cache_table(table)
        elif generation_keys is None:
            yield StoreReference.from_cache_table(table, is_exact=False)
        else:
            yield StoreReference.from_cache_table(table, recipe=hash_keys(generation_keys))


class FaceAudit:
    """The `Audit` of the branch `faces`."""

    def get_rule_files(self, study: StudyConfig) -> list[str]:
        """Return the rule files. A bundle or a table of judgments replaces the images and the judging."""
        if study.bundle or not _has_images(study):
            return ["face_statistics.smk"]
        return ["face_images.smk", "judging.smk", "face_statistics.smk"]

    def get_analyses(self, study: StudyConfig) -> list[AnalysisSpec]:
        """Return the analyses that the modules in `specs/` declare."""
        return collect_analyses("primafacie.audits.faces.specs", study)

    def get_bundle_files(self, study: StudyConfig) -> list[str]:
        """Return the measurements and the exported judgments, relative to `results_dir`."""
        return [*_list_measurement_files(study), JUDGMENTS]

    def get_bundle_sources(self, study: StudyConfig) -> dict[str, Path]:
        """Return each measurement's file in `study.bundle`. The judgments are read there, not copied."""
        assert study.bundle
        return {name: study.bundle / name for name in _list_measurement_files(study)}

    def get_store_references(self, study: StudyConfig) -> Iterator[StoreReference]:
        """Yield references to the judged and unjudged images, their measurements and the judges' answers."""
        if not _has_images(study):
            return
        source = create_image_source(study)
        yield from _generate_image_references(source)
        if unjudged_study := build_unjudged_study(study):
            yield from _generate_image_references(create_image_source(unjudged_study))
        images = source.get_stored_images()
        # A manifest may name images that another study wrote to the store.
        if user_paths := images.filter(pl.col("recipe") == pl.col("pixels"))["path"].drop_nulls().to_list():
            yield StoreReference.from_image_paths(user_paths)
        yield from list_judge_references(study, images)
