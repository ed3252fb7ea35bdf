"""Paths, inputs and fingerprints of the rules that judge faces and collect the results."""

from pathlib import Path
from typing import Any

from primafacie.audits.faces.judgment_count import count_planned_judgments
from primafacie.audits.faces.rotation import get_rotation_index
from primafacie.audits.faces.rules.images import ImageJobs
from primafacie.audits.faces.trials import build_trials, create_judge_context, list_questions
from primafacie.config.judging import ScenarioConfig
from primafacie.judging.trials import Trials
from primafacie.pipeline.context import WorkflowContext
from primafacie.pipeline.fingerprint import compute_fingerprint
from primafacie.pipeline.judging import JudgingJobs
from primafacie.store.files import encode_path_component


class FaceJudgments:
    """The helper of `judging.smk`.

    Attributes:
        scenarios: The used scenarios, by the value of the wildcard `scenario`.
        jobs: The helper of the rules that run the judges.
    """

    def __init__(self, context: WorkflowContext, images: ImageJobs) -> None:
        self.context, self.study, self._images = context, context.study, images
        self.scenarios = {encode_path_component(row.scenario): row for row in self.study.faces.used_scenarios}
        judges = {name: create_judge_context(self.study, name) for name in self.study.faces.judges}
        self.jobs = JudgingJobs(context, judges, self._build_trials, "judge")

    def _build_trials(self, judge: str) -> Trials:
        images = self._images
        return build_trials(
            self.study, judge, images.stored_images, images.predicted_images, images.source.planned
        )

    def list_seed_paths(self, judge: str, scenario: str) -> list[str]:
        """Return the table of each seed, for these values of the wildcards `model` and `scenario`."""
        directory = self.context.results_directory / "faces" / "judgments" / judge / scenario
        return [str(directory / f"seed{seed}.parquet") for seed in self.study.faces.seeds]

    def get_table_paths(self) -> dict[tuple[str, str], list[str]]:
        """Return the table of each seed, by judge and scenario name."""
        return {
            (judge, scenario.scenario): self.list_seed_paths(judge, wildcard)
            for judge in self.study.faces.judges
            for wildcard, scenario in self.scenarios.items()
        }

    def count_judgments(self) -> int:
        """Return an upper bound on the number of judgments, with the seeds averaged."""
        return count_planned_judgments(self.study.faces, self._images.source.planned)

    def get_scenario(self, wildcards: Any) -> ScenarioConfig:
        """Return the scenario that the wildcard names."""
        return self.scenarios[wildcards.scenario]

    def list_judgment_inputs(self, wildcards: Any) -> list[Path]:
        """Return the completion markers and the revision pin that one judge's scenario depends on."""
        markers = self.jobs.list_markers(wildcards.model, self.get_scenario(wildcards).scenario)
        return markers + self.context.get_revision_pins(wildcards.model)

    def list_measurement_inputs(self, wildcards: Any) -> list[Path]:
        """Return the completion marker and the revision pins that the checks depend on."""
        judges = self.study.faces.judges
        markers = self.context.join_markers(
            "checks", lambda: [path for judge in judges for path in self.jobs.list_markers(judge, None)]
        )
        return markers + self.context.get_revision_pins(*judges)

    def compute_measurement_fingerprint(self, wildcards: Any) -> str:
        """Return the fingerprint of the rule `judge_measurements`."""
        config = self.study.faces
        questions = config.question, config.used_scenarios
        settings = (
            config.judging.model_dump(exclude={"checks": {"min_gain"}}),
            self.study.get_caveats("faces"),
        )
        return compute_fingerprint(list(map(self.jobs.describe_judge, config.judges)), questions, settings)

    def compute_judgment_fingerprint(self, wildcards: Any) -> str:
        """Return the fingerprint of the rule `judgments` for one judge and scenario."""
        judge, config, scenario = wildcards.model, self.study.faces, self.get_scenario(wildcards)
        questions = [question.key for question in list_questions(self.study, judge, [scenario])]
        settings = (
            (scenario.positive, scenario.negative),
            (config.question.orders, get_rotation_index(config, scenario)),
            config.judging.model_dump(exclude={"checks"}),
            self.study.get_caveats("faces", judge),
        )
        return compute_fingerprint(self.jobs.describe_judge(judge), questions, settings)
