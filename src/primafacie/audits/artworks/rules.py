"""The inputs, fingerprints and runtimes of the rules in `workflow/rules/met*.smk`."""

from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import polars as pl

from primafacie.audits.artworks.attribution.gender import get_attribution_settings
from primafacie.audits.artworks.plan import ScoringPlan
from primafacie.audits.artworks.sources.base import IS_PENDING, Collection
from primafacie.audits.artworks.sources.registry import create_collection
from primafacie.models import weights
from primafacie.pipeline.context import WorkflowContext
from primafacie.pipeline.fingerprint import compute_fingerprint
from primafacie.scheduling.cost_model import CostModel
from primafacie.scheduling.sharding import Workload
from primafacie.store.file_hashes import compute_content_digest


class ArtworkRules:
    """Maps wildcards to inputs and params, and registers the scorers' workloads with `context`."""

    def __init__(self, context: WorkflowContext) -> None:
        self.context, self.study, self.config = context, context.study, context.study.met
        self._get_plan = cache(self._create_plan)
        context.workload_listers.append(self.generate_workloads)

    @cached_property
    def collection(self) -> Collection:
        """The source of the works. Not available with `met.source: scores`."""
        return create_collection(self.study)

    @cached_property
    def _images(self) -> pl.DataFrame | None:
        return self.collection.get_images()

    def _create_plan(self, scorer: str) -> ScoringPlan:
        return ScoringPlan(self.study, scorer, self.collection.planned_work_count, self._images)

    def generate_workloads(self) -> Iterator[Workload]:
        """Yield each scorer's image counts and estimated runtime."""
        for scorer in self.study.get_models("met"):
            plan = self._get_plan(scorer)
            image_count, missing_count = plan.count_images()
            cost = CostModel.from_study(self.study, "embed_images", scorer).estimate()
            job_count = min(missing_count, len(plan.get_unfinished_shards()))
            seconds = cost.get_total_seconds(missing_count, job_count)
            yield Workload(
                "embed_images", scorer, image_count, missing_count, seconds, is_measured=cost.is_measured
            )

    def compute_collection_fingerprint(self) -> str:
        """Return the fingerprint of the works and of the store, whose paths the collection table holds."""
        return compute_fingerprint(self.collection.fingerprint_data, self.study.store.root)

    def compute_labels_fingerprint(self) -> str:
        """Return the fingerprint of all settings and files that decide the works' labels."""
        config, store = self.config, self.study.store
        settings: list[Any] = [
            get_attribution_settings(config, self.study.encoding),
            self.study.get_caveats("met"),
        ]
        if config.source == "scores":
            settings += [
                {
                    name: [compute_content_digest(store, table.path), table.sha256]
                    for name, table in config.scores.items()
                },
                compute_content_digest(store, config.folder / "objects")
                if config.folder
                else config.services.api,
                [config.labels, config.checks_provenance, sorted(config.leave_out)],
                self.study.encoding,
            ]
        return compute_fingerprint(settings)

    def compute_score_fingerprint(self, wildcards: Any) -> str:
        """Return the fingerprint of the score table of `wildcards.model`."""
        model = weights.get_requested_settings(self.study.store, self.study.models[wildcards.model])
        return compute_fingerprint(model, self.config.prompts, self.config.degraded_works)

    def get_collection_inputs(self, wildcards: Any) -> list[Path]:
        """Return the completion marker of `gather_works`, unless the store has every work."""
        is_complete = self._images is not None and self._images.filter(IS_PENDING).is_empty()
        return [] if is_complete else [self.context.get_marker_path("gather_works")]

    def get_score_inputs(self, wildcards: Any) -> list[Path]:
        """Return the completion markers of the unfinished jobs of `wildcards.model`, and its revision pin."""
        scorer, plan = wildcards.model, self._get_plan(wildcards.model)
        markers = [
            self.context.get_marker_path("embed_works", scorer, index)
            for index in plan.get_unfinished_shards()
        ]
        if plan.has_missing_prompts:
            markers.append(self.context.get_marker_path("embed_prompts", scorer))
        return markers + self.context.get_revision_pins(scorer)

    def get_shard_seconds(self, wildcards: Any) -> float:
        """Return the assumed runtime of one shard of `wildcards.model`."""
        return self._get_plan(wildcards.model).seconds_per_shard
