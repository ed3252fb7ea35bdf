"""Connects `OutputTracker` to Snakemake. It wraps methods of Snakemake that are not public API.

The public handlers do not suffice: `onstart` and `onsuccess` are skipped in a module and when there is
nothing to be done, and no handler sees single jobs or takes part in the decision to rerun one.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from snakemake.exceptions import InputFunctionException, MissingRuleException
from snakemake.logging import logger

from primafacie.errors import UserError
from primafacie.pipeline.context import WorkflowContext
from primafacie.pipeline.freshness import JobSpec, OutputTracker

_LISTED_FILE_COUNT = 5


def _wrap_method(instance: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Route calls of the method `name` to `wrapper`, which receives the original as its first argument."""
    setattr(instance, name, partial(wrapper, getattr(instance, name)))


def _expand_groups(jobs: Iterable[Any]) -> Iterator[Any]:
    return chain.from_iterable(item if item.is_group() else [item] for item in jobs)


def _format_paths(paths: list[Path]) -> str:
    suffix = ", ..." if len(paths) > _LISTED_FILE_COUNT else ""
    return ", ".join(map(str, paths[:_LISTED_FILE_COUNT])) + suffix


class _Hooks:
    def __init__(self, workflow: Any, context: WorkflowContext, results_directory: Path) -> None:
        self._workflow, self._context = workflow, context
        self._rules_directory = workflow.current_basedir.join("workflow").get_path_or_uri(secret_free=True)
        self._tracker = OutputTracker(context, results_directory, Path(".snakemake/primafacie").absolute())
        # Cached, so that a job is recorded with the fingerprint that it was planned with.
        self._get_spec, self._read_source = cache(self._build_spec), cache(self._read_rule_source)
        self._checked_jobs: set[Any] = set()
        self._is_executing = self._has_started = False

    @property
    def _runs_jobs(self) -> bool:
        # With --immediate-submit, a job counts as finished before it has run.
        is_deferred = self._is_executing and self._workflow.remote_execution_settings.immediate_submit
        return self._is_executing and not self._workflow.dryrun and not is_deferred

    def _read_rule_source(self, rule: Any) -> str:
        if not rule.script:
            return repr(rule.shellcmd or rule.run_func_src)
        with self._workflow.sourcecache.open(rule.basedir.join(str(rule.script))) as script:
            return str(script.read())

    def _build_spec(self, job: Any) -> JobSpec | None:
        """Return None for the jobs of other workflows and for those without outputs."""
        if not (
            job.rule.basedir.get_path_or_uri(secret_free=True).startswith(self._rules_directory)
            and job.output
            and all(map(self._tracker.get_output_name, job.output))
        ):
            return None
        parameters = {name or str(index): value for index, (name, value) in enumerate(job.params._allitems())}
        return self._tracker.build_spec(self._read_source(job.rule), parameters, job.input, job.output)

    def _select_tracked(self, jobs: Iterable[Any]) -> Iterator[tuple[Any, JobSpec]]:
        for job in _expand_groups(jobs):
            if spec := self._get_spec(job):
                yield job, spec

    async def _update_needrun(self, original: Callable[..., Any], **options: Any) -> None:
        dag, outdated_rules = self._workflow.dag, Counter[str]()
        tracked = list(self._select_tracked(dag.jobs - self._checked_jobs))
        self._checked_jobs.update(dag.jobs)
        for job, spec in tracked:
            if missing := [output for output in job.output if not Path(output).exists()]:
                dag.reason(job).missing_output.update(missing)
            elif not self._tracker.is_up_to_date(spec):
                dag.reason(job).forced = True
                outdated_rules[job.rule.name] += 1
        if outdated_rules:
            counts = ", ".join(f"{name} ({count})" for name, count in sorted(outdated_rules.items()))
            logger.info(f"Forced, since the outputs do not match the config, code or inputs: {counts}")
        await original(**options)
        for job, _ in tracked:
            dag.reason(job).no_metadata = False
        if self._is_executing and not self._workflow.touch:
            self._tracker.require_no_source_overwrite(spec for job, spec in tracked if dag.needrun(job))

    def _ignore_metadata(self, original: Callable[..., Any], job: Any, **options: Any) -> Any:
        return () if self._get_spec(job) else original(job, **options)

    def _register_running(self, original: Callable[..., Any], jobs: Any) -> None:
        if not self._workflow.touch:
            pending_paths = {Path(output) for job in _expand_groups(jobs) for output in job.output}
            for _, spec in self._select_tracked(jobs):
                self._tracker.record_start(spec, pending_paths)
        original(jobs)

    async def _finish_job(self, original: Callable[..., Any], job: Any, **options: Any) -> Any:
        for _, spec in self._select_tracked([job]):
            self._tracker.record_finish(spec)
        return await original(job, **options)

    def _find_producer(self, path: Path) -> JobSpec | None:
        try:
            jobs = self._workflow.async_run(self._workflow.dag.file2jobs(str(path)))
            return next((spec for _, spec in self._select_tracked(jobs)), None)
        except MissingRuleException, InputFunctionException, UserError:
            # An input function raises for wildcards that the config does not have, such as a removed unit.
            return None

    def _delete_outdated_outputs(self) -> None:
        dag, is_dry_run = self._workflow.dag, self._workflow.dryrun
        if self._workflow.dag_settings.allowed_rules:
            return  # The other rules are unknown to the DAG, so all their outputs would look outdated.
        records, files, modified_files = self._tracker.find_outdated(
            {
                spec.outputs: not (is_dry_run and dag.needrun(job))
                for job, spec in self._select_tracked(dag.jobs)
            },
            [file for job in dag.jobs for file in (*job.input, *job.output)],
            self._find_producer,
        )
        if not is_dry_run:
            self._tracker.delete_outdated(records, files)
        if files:
            action = "A run would delete up to" if is_dry_run else "Deleted"
            logger.info(f"{action} {len(files)} outdated output files: {_format_paths(files)}")
        if modified_files:
            logger.warning(
                f"{len(modified_files)} outdated output files are kept, since they were modified after "
                f"their job wrote them: {_format_paths(modified_files)}"
            )

    def build_dag(self, original: Callable[[], None]) -> None:
        dag, persistence = self._workflow.dag, self._workflow.persistence
        _wrap_method(dag, "update_needrun", self._update_needrun)
        _wrap_method(persistence, "params_changed", self._ignore_metadata)
        _wrap_method(persistence, "input_changed", self._ignore_metadata)
        original()
        if self._runs_jobs:
            _wrap_method(dag, "register_running", self._register_running)
            _wrap_method(dag, "finish", self._finish_job)
            for callback in self._context.start_callbacks:
                callback()
            self._has_started = True
            self._tracker.adopt_legacy_outputs()

    def execute(self, original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        self._is_executing, has_succeeded = True, False
        try:
            result = original(*arguments, **options)  # Raises if a job failed.
            has_succeeded = self._has_started and not any(self._workflow.dag.needrun_jobs())
        finally:
            self._is_executing = False
            if self._has_started:
                context = self._context
                for callback in context.success_callbacks if has_succeeded else context.failure_callbacks:
                    callback()
        if has_succeeded or (self._workflow.dryrun and self._workflow.dag is not None):
            self._delete_outdated_outputs()
        self._tracker.digests.save()
        return result


def track_outputs(workflow: Any, context: WorkflowContext) -> None:
    """Make the records in the results directory decide what reruns, and call the callbacks of `context`.

    Call it from the top-level Snakefile. It covers every rule under `workflow/`, and does nothing in the
    processes that parse the workflow again to run one job.
    """
    results_directory = Path(workflow.modifier.modify_path(str(context.results_directory), "output"))
    # Each `use rule` statement parses a module again.
    tracked_directories = vars(workflow).setdefault("primafacie_results_directories", set())
    if workflow.is_main_process and results_directory not in tracked_directories:
        tracked_directories.add(results_directory)
        hooks = _Hooks(workflow, context, results_directory)
        _wrap_method(workflow, "_build_dag", hooks.build_dag)
        _wrap_method(workflow, "execute", hooks.execute)
