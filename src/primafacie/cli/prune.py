"""The store's size, and the deletion of entries that no recorded study uses."""

import json
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from primafacie.audits.registry import list_store_references
from primafacie.cli.formatting import format_table
from primafacie.config.credentials import remove_secrets
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError
from primafacie.images import is_stored_image
from primafacie.pipeline.store_references import StoreReference, hash_key
from primafacie.pipeline.study_records import StudyRecord, read_records
from primafacie.store.keys import NAMESPACE_FILE, StoreDirectory
from primafacie.store.store import CacheTable, Store, scan_batches
from primafacie.urls import redact_url

_DIGEST_PATTERN = re.compile("[0-9a-f]{32}")
_MIN_PARTIAL_FILE_AGE_SECONDS = 3600
_MAX_CLOCK_SKEW_NS = 300 * 10**9


def _measure_files(paths: Iterable[Path]) -> tuple[int, int]:
    """Return the number of files at or under `paths`, and their total size in bytes."""
    files = [file for path in paths for file in (path, *path.rglob("*")) if file.is_file()]
    return len(files), sum(file.stat().st_size for file in files)


def format_store_usage(store: Store) -> str:
    """Return a table of the file count and size of each top-level directory of `store`."""
    sizes = {directory.name: _measure_files([directory]) for directory in sorted(store.root.glob("*/"))}
    sizes["total"] = sum(count for count, _ in sizes.values()), sum(size for _, size in sizes.values())
    rows = [[name, f"{count:,}", f"{size / 1e6:,.1f}"] for name, (count, size) in sizes.items()]
    return format_table([[str(store.root), "Files", "MB"], *rows], left_columns=[0])


def require_no_run(records: Sequence[StudyRecord]) -> None:
    """Raise a `UserError` if Snakemake holds a lock here or in a recorded study's working directory."""
    for directory in {Path.cwd(), *filter(None, (record.working_directory for record in records))}:
        if any(directory.glob(".snakemake/locks/*")):
            raise UserError(
                f"Snakemake is running in {directory}. Wait for it, or run `snakemake --unlock` there."
            )


def _describe_record(record: StudyRecord) -> str:
    if record.results_directory is None:
        return f"{record.study_id}  {record.path} is corrupt, so its keys are unknown"
    labels = [] if record.results_directory.is_dir() else ["moved or deleted"]
    if record.references is None:
        labels.append("recorded by an earlier release, so its keys are unknown")
    elif record.start_time_ns:
        labels.append(f"unfinished run: all written since {time.ctime(record.start_time_ns / 1e9)} is kept")
    elif record.path.stem != record.study_id:
        labels.append("failed run")
    return f"{record.study_id}  {record.results_directory}" + "".join(f" ({label})" for label in labels)


def _redact_urls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _redact_urls(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_redact_urls, value))
    return redact_url(value) if isinstance(value, str) else value


def _describe_namespace(directory: Path) -> str:
    """Return the start of a table's namespace, without the credentials that release 0.2.0 stored in it."""
    try:
        namespace = json.loads((directory / NAMESPACE_FILE).read_bytes())
    except ValueError:
        return f"unknown settings ({NAMESPACE_FILE} is corrupt)"
    public_namespace = _redact_urls(remove_secrets(namespace))
    return json.dumps(public_namespace, ensure_ascii=False, separators=(",", ":"))[:160]


@dataclass
class PrunePlan:
    """The tables, entries and files that `prune --delete` removes. It is false if there are none."""

    store: Store
    records: list[StudyRecord]
    unused_tables: list[Path] = field(default_factory=list)
    partly_used_tables: list[tuple[CacheTable, list[Path], pl.Expr, int]] = field(default_factory=list)
    """Tables that stay, each with the batches examined, the entries to keep and the number to drop."""
    files: list[Path] = field(default_factory=list)
    corrupt_batches: list[Path] = field(default_factory=list)

    @property
    def has_unknown_keys(self) -> bool:
        """Whether some study may use any entry."""
        return any(record.references is None for record in self.records)

    def __str__(self) -> str:
        lines = [
            "Kept: what this config needs, and what these studies used. `primafacie forget ID` releases one.",
            *dict.fromkeys(f"  {_describe_record(record)}" for record in self.records),
        ]
        if self.has_unknown_keys:
            lines.append(
                "Everything is kept until each study with unknown keys has run again or is forgotten."
            )
        for directory in self.unused_tables:
            namespace = _describe_namespace(directory)
            lines.append(
                f"{directory}: all {_measure_files([directory])[1] / 1e6:,.1f} MB, made by {namespace}"
            )
        lines += [
            f"{table.directory}: {dropped_count:,} entries"
            for table, *_, dropped_count in self.partly_used_tables
        ]
        lines += [f"{batch}: corrupt" for batch in self.corrupt_batches]
        if self.files:
            file_bytes = _measure_files(self.files)[1]
            lines.append(f"{len(self.files):,} images and unfinished files: {file_bytes / 1e6:,.1f} MB")
        return "\n".join(lines)

    def __bool__(self) -> bool:
        return bool(self.unused_tables or self.partly_used_tables or self.files or self.corrupt_batches)

    def delete(self) -> None:
        """Delete what is listed.

        Raises:
            UserError: The store is read-only, or its study records changed after the plan was made.
        """
        self.store.require_writable()
        if read_records(self.store) != self.records:
            raise UserError("A study started or ended while the store was examined. Run `prune` again.")
        for table, batches, keep_filter, _ in self.partly_used_tables:
            table.merge(batches, keep_filter)
        for directory in self.unused_tables:
            shutil.rmtree(directory)
        for file in self.files + self.corrupt_batches:
            file.unlink(missing_ok=True)


def _build_keep_filter(
    entries: pl.LazyFrame, references: Iterable[StoreReference], cutoff_ns: int
) -> pl.Expr:
    """Return a filter for the entries that a reference matches, or that were written after `cutoff_ns`."""
    keep_filter, values_by_column = pl.col("written") >= cutoff_ns, {}
    for reference in references:
        matches = pl.col("written").is_not_null()
        for column, hashes in reference.key_hashes:
            if column not in values_by_column:
                values = entries.select(pl.col(column).unique()).collect().to_series()
                values_by_column[column] = {value: hash_key(value) for value in values}
            used_values = [
                value for value, key_hash in values_by_column[column].items() if key_hash in hashes
            ]
            matches &= pl.col(column).is_in(pl.Series(used_values, dtype=pl.String).implode())
        keep_filter |= matches
    return keep_filter


def plan_pruning(study: StudyConfig) -> PrunePlan:
    """Return what neither `study` nor any record of its store refers to."""
    store = study.store
    plan = PrunePlan(store, read_records(store))
    require_no_run(plan.records)
    if plan.has_unknown_keys:
        return plan
    references: dict[str, list[StoreReference]] = defaultdict(list)
    for reference in list_store_references(study) + [
        item for record in plan.records for item in record.references or ()
    ]:
        references[reference.table].append(reference)
    # An unfinished run's record lacks the keys that depend on its new images and downloads.
    start_times = (
        record.start_time_ns - _MAX_CLOCK_SKEW_NS for record in plan.records if record.start_time_ns
    )
    cutoff_ns = min(start_times, default=time.time_ns())

    used_image_files: set[str] = set()
    for directory in sorted(store.root.glob("*/*/")):
        # store_dir may contain the user's directories. A cache table has a digest name and a recipe.json.
        kind, is_table = (
            directory.parent.name,
            _DIGEST_PATTERN.fullmatch(directory.name) and (directory / NAMESPACE_FILE).is_file(),
        )
        if kind == StoreDirectory.FILES or not is_table:
            continue
        table_references = references[f"{kind}/{directory.name}"]
        if not table_references:
            if all(file.stat().st_mtime_ns < cutoff_ns for file in directory.iterdir()):
                plan.unused_tables.append(directory)
                continue
            table_references = [StoreReference(f"{kind}/{directory.name}", ())]
        table = CacheTable(store, directory, {}, list(table_references[0].key_columns), {})
        plan.corrupt_batches += table.list_corrupt_batches()
        if batches := table.list_batches():
            entries = scan_batches(batches)
            keep_filter = _build_keep_filter(entries, table_references, cutoff_ns)
            if dropped_count := entries.select((~keep_filter).sum()).collect().item():
                plan.partly_used_tables.append((table, batches, keep_filter, dropped_count))
            if kind == StoreDirectory.GENERATED_IMAGES:
                used_image_files.update(entries.filter(keep_filter).select("file").collect()["file"])
    image_name_hashes = {
        name_hash
        for reference in references[StoreDirectory.IMAGES]
        for _, hashes in reference.key_hashes
        for name_hash in hashes
    }
    plan.files = [
        file
        for file in filter(is_stored_image, store.root.glob("images/*/*"))
        if str(file.relative_to(store.root)) not in used_image_files
        and hash_key(file.name) not in image_name_hashes
        and file.stat().st_mtime_ns < cutoff_ns
    ]
    # A recent partial file may belong to a job that is still writing it.
    partial_files = (
        file for file in store.root.glob("*/*/.*.partial") if _DIGEST_PATTERN.fullmatch(file.stem[1:])
    )
    plan.files += [
        file for file in partial_files if time.time() - file.stat().st_mtime > _MIN_PARTIAL_FILE_AGE_SECONDS
    ]
    return plan
