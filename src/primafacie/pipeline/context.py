"""The state that all rule files share while Snakemake parses and plans the workflow."""

import json
import os
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from primafacie.config.study import StudyConfig
from primafacie.errors import UserError
from primafacie.hashing import digest
from primafacie.models import weights
from primafacie.pipeline.markers import MARKER_DIRECTORY
from primafacie.scheduling.sharding import Workload


def require_unchanged_config(study: StudyConfig, *, first_parse: bool) -> None:
    """Record the config's digest in the environment, or compare it with the recorded one.

    Args:
        study: The config as this process has read it.
        first_parse: False in a SLURM job, which reads the config again when it starts.

    Raises:
        UserError: The config differs from the one that the run was planned with.
    """
    variable = f"PRIMAFACIE_STUDY_{digest(study.results)}"
    current = digest(study.model_dump(mode="json", exclude={"cluster", "network"}))
    if first_parse:
        os.environ[variable] = current
    elif os.environ.get(variable, current) != current:
        raise UserError("The config or a resource changed while this job was queued. Start Snakemake again.")


class WorkflowContext:
    """The output paths of one study, and the registrations of its rule files.

    Attributes:
        joined_markers: For each name passed to `join_markers`, the completion markers that it stands for.
        workload_listers: Each returns the model work of one stage, for `primafacie plan`.
        report_inputs: Paths or input functions that the report, and so the default target, also requires.
        start_callbacks: Called before the first job, even if there is nothing to be done. Never in a dry run.
        success_callbacks: Called likewise when the requested targets have been built.
        failure_callbacks: Called when a run that has started ends in any other way.
        source_listers: Each lists files that the study reads and the config does not name. They are never
            deleted as outdated outputs.
        absent_inputs: Optional inputs that did not exist at planning, and that this run may create.
    """

    def __init__(self, study: StudyConfig) -> None:
        self.study, self.results_directory = study, study.results
        self.marker_directory = self.results_directory / MARKER_DIRECTORY
        self.joined_markers: dict[str, list[Path]] = {}
        self.workload_listers: list[Callable[[], Iterable[Workload]]] = []
        self.report_inputs: list[Path | Callable[[Any], Any]] = []
        self.start_callbacks: list[Callable[[], object]] = []
        self.success_callbacks: list[Callable[[], object]] = []
        self.failure_callbacks: list[Callable[[], object]] = []
        self.source_listers: list[Callable[[], Iterable[str]]] = []
        self.absent_inputs: set[Path] = set()
        self._models_to_fetch: set[str] = set()

    def get_marker_path(self, *parts: object) -> Path:
        """Return the path of the completion marker whose components are `parts`."""
        return self.marker_directory.joinpath(*map(str, parts))

    def join_markers(self, name: str, list_markers: Callable[[], list[Path]]) -> list[Path]:
        """Return one marker that stands for all of `list_markers()`, or none if that list is empty.

        A queued job needs it as its input: the job plans again on its node, and may find other shards.
        """
        if name not in self.joined_markers:
            self.joined_markers[name] = list_markers()
        return [self.get_marker_path("all", name)] if self.joined_markers[name] else []

    def serialize_workloads(self, wildcards: Any) -> str:
        """Return the workloads of all stages as JSON."""
        return json.dumps([asdict(workload) for lister in self.workload_listers for workload in lister()])

    def get_weight_inputs(self, *model_names: str) -> list[Path]:
        """Return the markers of the downloads that a job needs before it can load these models."""
        store, models = self.study.store, self.study.models
        missing_names = [name for name in model_names if weights.is_fetch_required(store, models[name])]
        self._models_to_fetch.update(missing_names)
        return [self.get_marker_path("weights", name) for name in missing_names]

    def check_model_access(self) -> None:
        """Raise a `UserError` if a model that this run must download is not accessible."""
        models = (self.study.models[name] for name in sorted(self._models_to_fetch))
        if message := "\n".join(filter(None, map(weights.find_access_error, models))):
            raise UserError(message)

    def get_revision_pins(self, *model_names: str) -> list[Path]:
        """Return the files that pin these models' revisions, so that a collector reruns if one changes."""
        pins = [weights.get_pin_path(self.study.store, self.study.models[name]) for name in model_names]
        self.absent_inputs.update(pin for pin in pins if not pin.exists())
        return [pin for pin in pins if pin.exists()]
