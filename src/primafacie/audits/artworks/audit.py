"""The declaration of the config branch `met`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from primafacie.audits.artworks import measurements
from primafacie.audits.artworks.attribution.wikidata import open_claims_table
from primafacie.audits.artworks.sources.met_api import MetApi
from primafacie.audits.artworks.sources.registry import create_collection
from primafacie.audits.artworks.sources.score_tables import open_download_cache
from primafacie.audits.base import collect_analyses
from primafacie.config.study import StudyConfig
from primafacie.models.embeddings import Embeddings
from primafacie.pipeline.store_references import StoreReference
from primafacie.reporting.specs import AnalysisSpec
from primafacie.store.store import CacheTable


def _generate_cache_tables(study: StudyConfig) -> Iterator[CacheTable]:
    if study.met.source == "scores":
        yield open_download_cache(study.store).table
        yield MetApi(study).record_cache.table
    else:
        yield from create_collection(study).get_cache_tables()
    for scorer in study.get_models("met"):
        embeddings = Embeddings.from_study(study, scorer)
        yield from (embeddings.images, embeddings.texts)
    yield open_claims_table(study)


class ArtworkAudit:
    """The `Audit` of how models value artworks by their artist's gender."""

    def get_rule_files(self, study: StudyConfig) -> list[str]:
        """Return the rule file that produces the measurements, unless a bundle provides them."""
        return [] if study.bundle else ["met.smk"]

    def get_analyses(self, study: StudyConfig) -> list[AnalysisSpec]:
        """Return the analyses that `specs/` declares."""
        return collect_analyses("primafacie.audits.artworks.specs", study)

    def get_bundle_files(self, study: StudyConfig) -> list[str]:
        """Return the works, the frame's counts, the score tables and any label mismatches."""
        return [
            measurements.WORKS_FILE,
            measurements.FRAME_FILE,
            *measurements.list_score_files(study.met),
            *measurements.list_provenance_files(study.met),
        ]

    def get_bundle_sources(self, study: StudyConfig) -> dict[str, Path]:
        """Return the source file of each measurement. `met.scores` may override a bundled score table."""
        assert study.bundle
        overrides = {
            measurements.get_score_file(model): table.path for model, table in study.met.scores.items()
        }
        return {name: overrides.get(name) or study.bundle / name for name in self.get_bundle_files(study)}

    def get_store_references(self, study: StudyConfig) -> Iterable[StoreReference]:
        """Return a reference to all entries of each cache table that the study reads."""
        return map(StoreReference.from_cache_table, _generate_cache_tables(study))
