"""Decides which outputs are up to date, from the records in the results directory and nothing else."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from primafacie.config.study import StudyConfig
from primafacie.errors import UserError
from primafacie.hashing import compute_ordered_digest, digest
from primafacie.pipeline.context import WorkflowContext
from primafacie.pipeline.fingerprint import compute_code_digest
from primafacie.pipeline.legacy_outputs import find_legacy_outputs
from primafacie.pipeline.output_records import DigestCache, OutputRecord, RecordDirectory, list_files

_SETTINGS_WITHOUT_EFFECT = {"results_dir", "store_dir", "cluster", "network"}


@dataclass(frozen=True)
class JobSpec:
    """A job as it was planned. Completion markers are not among its inputs or outputs."""

    outputs: tuple[str, ...]
    inputs: Mapping[str, Path]
    """By their names in records."""
    fingerprint: str


def _find_paths(value: Any) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _find_paths(item)


def _list_fields(instance: Any) -> list[tuple[str, Any]]:
    return [(field.name, getattr(instance, field.name)) for field in fields(instance)]


class OutputTracker:
    """Records what jobs write to one results directory, verifies it, and deletes what is outdated."""

    def __init__(self, context: WorkflowContext, results_directory: Path, cache_directory: Path) -> None:
        self.context, self.results_directory = context, results_directory
        self._prefix = os.path.join(results_directory.absolute(), "")  # noqa: PTH118 (adds the separator)
        self._records = RecordDirectory(results_directory)
        self.digests = DigestCache(cache_directory / f"{digest(self._prefix)}.json")
        self._start_digests: dict[tuple[str, ...], dict[str, str]] = {}

    def get_output_name(self, path: str | Path) -> str | None:
        """Return `path` relative to the results directory, or None if it is outside."""
        absolute = str(Path(path).absolute())
        return absolute.removeprefix(self._prefix) if absolute.startswith(self._prefix) else None

    def _name_files(self, paths: Iterable[str | Path]) -> dict[str, Path]:
        named = {self.get_output_name(path) or str(path): Path(path) for path in paths}
        marker_prefix = f"{self.context.marker_directory.name}/"
        return {name: path for name, path in named.items() if not name.startswith(marker_prefix)}

    def _normalize(self, value: Any) -> Any:
        """Return `value` with a `repr` that is the same in every process and in every copy of the results."""
        if isinstance(value, StudyConfig):
            return compute_ordered_digest(value.model_dump(mode="json", exclude=_SETTINGS_WITHOUT_EFFECT))
        if isinstance(value, BaseModel) or is_dataclass(value):
            # The job imports the class's module to unpickle the value, and a `repr` may omit fields.
            members = value if isinstance(value, BaseModel) else _list_fields(value)
            return [f"{type(value).__module__}:{type(value).__qualname__}", self._normalize(dict(members))]
        if isinstance(value, str | Path):
            return str(value).removeprefix(f"{self.context.results_directory}/")
        if isinstance(value, set | frozenset):
            return sorted(repr(self._normalize(item)) for item in value)
        if isinstance(value, dict | list | tuple):
            return list(map(self._normalize, value.items() if isinstance(value, dict) else value))
        return value

    def build_spec(
        self, source: str, parameters: Mapping[str, Any], inputs: Iterable[str], outputs: Iterable[str]
    ) -> JobSpec:
        """Describe a job that runs the Python `source`.

        Every parameter counts in the fingerprint. A parameter named `fingerprint` stands for the settings
        that the job reads from the study; without one, the whole study counts.
        """
        if "fingerprint" in parameters:
            parameters = {
                name: value for name, value in parameters.items() if not isinstance(value, StudyConfig)
            }
        text = repr(self._normalize(dict(parameters)))
        fingerprint = digest(compute_code_digest(source, text), text)
        return JobSpec(tuple(sorted(self._name_files(outputs))), self._name_files(inputs), fingerprint)

    def _compute_digests(self, files: Mapping[str, Path]) -> dict[str, str | None]:
        return {name: self.digests.get_digest(path) for name, path in files.items()}

    def _list_output_files(self, outputs: Iterable[str]) -> dict[str, Path]:
        return self._name_files(
            file for name in outputs for file in list_files(self.results_directory / name)
        )

    def is_up_to_date(self, spec: JobSpec, *, accept_running: bool = False) -> bool:
        """Return whether the outputs on disk were produced by this code, from these parameters and inputs.

        Args:
            spec: The job. One that only fills the store is never up to date: it is planned only if
                entries are missing.
            accept_running: Whether a job that has started and not finished counts as up to date.
        """
        record = self._records.read(spec.outputs) if spec.outputs else None
        if not record or record.fingerprint != spec.fingerprint:
            return False
        recorded = record.input_digests.items()
        current = self._compute_digests(spec.inputs).items()
        if not recorded <= current <= recorded | record.late_input_digests.items():
            return False
        if record.file_digests is None:
            return accept_running
        return all(
            expected and self.digests.get_digest(self.results_directory / name) == expected
            for name, expected in record.file_digests.items()
        )

    def _list_late_inputs(self) -> dict[str, Path]:
        return self._name_files(path for path in sorted(self.context.absent_inputs) if path.exists())

    def _write_record(self, spec: JobSpec, file_digests: dict[str, str | None] | None) -> None:
        start_digests = self._start_digests.get(spec.outputs, {})

        def get_input_digests(files: Mapping[str, Path]) -> dict[str, str | None]:
            return {
                name: start_digests.get(name) or self.digests.get_digest(path) for name, path in files.items()
            }

        record = OutputRecord(
            outputs=spec.outputs,
            fingerprint=spec.fingerprint,
            input_digests=get_input_digests(spec.inputs),
            late_input_digests=get_input_digests(self._list_late_inputs()),
            file_digests=file_digests,
        )
        self._records.write(record)

    def record_start(self, spec: JobSpec, pending_paths: Set[Path]) -> None:
        """Claim the job's outputs before it writes them, so that a killed run leaves none unrecorded.

        The digests of the inputs are kept, so that an input that is edited during the job causes a rerun.

        Args:
            spec: The job.
            pending_paths: The outputs of the jobs that start with it, as in a group job. Their digests,
                like those of absent inputs, are computed by `record_finish`.
        """
        if spec.outputs:
            self._start_digests[spec.outputs] = {
                name: input_digest
                for name, path in {**spec.inputs, **self._list_late_inputs()}.items()
                if pending_paths.isdisjoint([path, *path.parents])
                and (input_digest := self.digests.get_digest(path))
            }
            for name in spec.outputs:
                # Snakemake does this only later, and the new record must not describe the old files.
                if (path := self.results_directory / name).is_file():
                    path.unlink()
            self._write_record(spec, None)

    def record_finish(self, spec: JobSpec) -> None:
        """Record the digests of the files that the job wrote."""
        if spec.outputs:
            self._write_record(spec, self._compute_digests(self._list_output_files(spec.outputs)))

    def _read_legacy_records(self) -> list[OutputRecord]:
        names = [] if self._records.path.exists() else find_legacy_outputs(self.results_directory)
        return [OutputRecord(outputs=tuple(names))] if names else []

    def adopt_legacy_outputs(self) -> None:
        """Record the outputs in a results directory that has no records, with an unknown fingerprint."""
        for record in self._read_legacy_records():
            self._records.write(record)

    def _get_recorded_names(self, record: OutputRecord) -> Iterable[str]:
        return record.file_digests or self._list_output_files(record.outputs)

    def _list_source_paths(self) -> list[Path]:
        paths = [*_find_paths(self.context.study.model_dump())]
        paths += [Path(path) for list_paths in self.context.source_listers for path in list_paths()]
        return [path.expanduser() for path in paths]

    def require_no_source_overwrite(self, specs: Iterable[JobSpec]) -> None:
        """Raise a `UserError` if a job would delete its own input or a file that the config reads."""
        resolve_directory = cache(Path.resolve)

        def resolve_parent(path: Path) -> Path:
            # Deleting an output that is a symbolic link does not delete its target.
            return resolve_directory(path.parent) / path.name

        def check_paths(paths: Iterable[Path], outputs: Set[Path]) -> None:
            for path in paths if outputs else ():
                for resolved in {resolve_parent(path), *([path.resolve()] if path.is_symlink() else [])}:
                    if not outputs.isdisjoint([resolved, *resolved.parents]):
                        raise UserError(
                            f"{path} is an input of this study, and a job would overwrite it with an output. "
                            "Move it out of results_dir and update the config, or set another results_dir."
                        )

        existing_outputs: set[Path] = set()
        for spec in specs:
            paths = (self.results_directory / name for name in spec.outputs)
            outputs = {resolve_parent(path) for path in paths if path.exists()}
            check_paths(spec.inputs.values(), outputs)
            existing_outputs |= outputs
        if existing_outputs:
            check_paths(self._list_source_paths(), existing_outputs)

    def _exclude_source_files(self, names: set[str]) -> set[str]:
        """Return `names` without the former outputs that the config now reads as its own data."""
        root = self.results_directory.resolve()
        sources = {path.resolve() for path in self._list_source_paths()} - {root, *root.parents}
        resolved = {name: (root / name).resolve() for name in names}
        return {name for name, path in resolved.items() if sources.isdisjoint([path, *path.parents])}

    def find_outdated(
        self,
        planned_jobs: Mapping[tuple[str, ...], bool],
        planned_files: Iterable[str],
        find_producer: Callable[[Path], JobSpec | None],
    ) -> tuple[list[OutputRecord], list[Path], list[Path]]:
        """Find the outputs that the current config would not reproduce.

        Args:
            planned_jobs: For the outputs of each job in this run's DAG, whether the jobs that depend on it
                may be up to date.
            planned_files: All inputs and outputs of that DAG. They are never outdated.
            find_producer: Returns the job that the current config has for a file, if it has one.

        Returns:
            Their records, the files to delete, and the files that were modified after their job wrote them.
        """
        is_current = dict(planned_jobs)
        producers: dict[Path, JobSpec | None] = {}

        def get_producer(path: Path) -> JobSpec | None:
            if path not in producers:
                producers[path] = find_producer(path)
            return producers[path]

        def check_job(spec: JobSpec) -> bool:
            if spec.outputs not in is_current:
                is_current[spec.outputs] = False  # Ends the recursion if a job reads its own output.
                # A job that has not finished may belong to a concurrent run.
                is_current[spec.outputs] = self.is_up_to_date(spec, accept_running=True) and all(
                    map(check_job, filter(None, map(get_producer, spec.inputs.values())))
                )
            return is_current[spec.outputs]

        def check_record(record: OutputRecord) -> bool:
            if record.outputs in planned_jobs:
                return True
            spec = get_producer(self.results_directory / record.outputs[0]) if record.fingerprint else None
            return spec is not None and spec.outputs == record.outputs and check_job(spec)

        records: list[OutputRecord] = []
        names: set[str] = set()
        kept_names = set(self._name_files(planned_files))
        for record in [*self._records.read_all(), *self._read_legacy_records()]:
            if check_record(record):
                kept_names.update(self._get_recorded_names(record))
            else:
                records.append(record)
                names.update(self._get_recorded_names(record))
        if names := {name for name in names - kept_names if (self.results_directory / name).is_file()}:
            names = self._exclude_source_files(names)
        unmodified_names = {
            name
            for record in records
            for name in names.intersection(self._get_recorded_names(record))
            if not record.file_digests
            or record.file_digests[name] == self.digests.get_digest(self.results_directory / name)
        }
        return (
            records,
            [self.results_directory / name for name in sorted(unmodified_names)],
            [self.results_directory / name for name in sorted(names - unmodified_names)],
        )

    def delete_outdated(self, records: Iterable[OutputRecord], files: Iterable[Path]) -> None:
        """Delete `files`, the directories that this leaves empty, and then `records`."""
        for file in files:
            file.unlink(missing_ok=True)
            with suppress(OSError):
                for directory in file.relative_to(self.results_directory).parents[:-1]:
                    (self.results_directory / directory).rmdir()
        for record in records:
            self._records.delete(record)
