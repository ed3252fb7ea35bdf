"""Progress logging, and the metrics log of the work that each model has computed."""

import json
import logging
import os
import sys
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl
from tqdm import tqdm

from primafacie.store.keys import StoreDirectory
from primafacie.store.store import Store

REPORT_SECONDS = 10
CPU = "CPU"
_RECENT_JOB_COUNT, _RECORDS_PER_JOB = 24, 1000
_RECORD_SCHEMA = {
    "task": pl.String,
    "model": pl.String,
    "event": pl.String,
    "images": pl.Int64,
    "cells": pl.Int64,
    "seconds": pl.Float64,
    "time": pl.Float64,
}
log = logging.getLogger(__name__)


def get_device_name() -> str:
    """Return the name of the GPU that this process's model runs on, or else `CPU` and the thread count."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_available():
        return str(torch.cuda.get_device_name())
    return f"{CPU} × {torch.get_num_threads() if torch else os.process_cpu_count()}"


class ProgressRecorder:
    """Records one job's progress on one `task`. Each job writes its own log file, so no locks are needed."""

    def __init__(
        self,
        store: Store,
        task: str,
        model: str,
        total: int,
        unit: str = "image",
        details: Mapping[str, Any] | None = None,
    ) -> None:
        """`details` and the device's name are added to the first record, for the cost model."""
        if total:
            store.require_writable()
        self.task, self.model, self.total, self.unit = task, model, total, unit
        self._path = store.root / StoreDirectory.METRICS_LOG / f"{task}-{uuid.uuid4().hex}.jsonl"
        self._completed_count = 0
        self._details: Mapping[str, Any] | None = details or {}
        self._start_time = self._last_record_time = self._last_report_time = time.monotonic()

    def _append_record(self, event: str, **fields: Any) -> None:
        now = time.monotonic()
        record = {
            "task": self.task,
            "model": self.model,
            "event": event,
            "seconds": now - self._last_record_time,
        }
        self._last_record_time = now
        if self._details is not None:
            record |= {**self._details, "device": get_device_name()}
            self._details = None
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("a") as file:
            file.write(json.dumps(record | fields | {"time": time.time()}) + "\n")

    @contextmanager
    def record_loading(self) -> Iterator[None]:
        """Time the loading of the model, which is excluded from the reported rate."""
        log.info("%s: loading %s for %d %ss", self.task, self.model, self.total, self.unit)
        yield
        self._append_record("loaded", images=0, cells=0)
        self._start_time = self._last_record_time

    def record_computed(self, image_count: int = 1, entry_count: int = 1, task: str | None = None) -> None:
        """Record finished work. Call it before the commit, so that lost work is recorded too.

        Args:
            image_count: The number of units of `total` that were finished.
            entry_count: The number of cache entries that were computed.
            task: Overrides the recorder's task, for other work that runs in the same job.
        """
        self._append_record("computed", images=image_count, cells=entry_count, task=task or self.task)
        self._completed_count += image_count
        if (
            self._completed_count >= self.total
            or self._last_record_time - self._last_report_time > REPORT_SECONDS
        ):
            self._last_report_time = self._last_record_time
            bar = tqdm.format_meter(
                self._completed_count, self.total, self._last_record_time - self._start_time, unit=self.unit
            )
            log.info("%s %s: %s", self.task, self.model, bar)


def _parse_records(lines: Iterable[str]) -> Iterator[dict[str, Any]]:
    for line in lines:
        with suppress(json.JSONDecodeError):  # A killed job or a full disk can truncate or zero a line.
            if isinstance(record := json.loads(line), dict) and _RECORD_SCHEMA.keys() <= record.keys():
                yield record


def _read_records(path: Path, limit: int | None = None) -> list[dict[str, Any]]:
    # The metrics log affects only estimates, so an unreadable file, such as another user's, is skipped.
    with suppress(OSError), path.open(errors="replace") as lines:
        return list(islice(_parse_records(lines), limit))
    return []


def read_recent_jobs(
    store: Store, task_prefixes: Sequence[str], model: str, setup: str
) -> list[list[dict[str, Any]]]:
    """Return the first records of a model's latest jobs, newest job first.

    Jobs with another `setup` are omitted. Those that recorded none count only while no job has this one.
    """
    paths = (
        path
        for prefix in task_prefixes
        for path in store.root.glob(f"{StoreDirectory.METRICS_LOG}/{prefix}*.jsonl")
    )
    headers = {path: first for path in paths for first in _read_records(path, 1) if first["model"] == model}
    for expected in (setup, None):
        if matches := [path for path, header in headers.items() if header.get("setup") == expected]:
            matches.sort(key=lambda path: -headers[path]["time"])
            jobs = (_read_records(path, _RECORDS_PER_JOB) for path in matches[:_RECENT_JOB_COUNT])
            return list(filter(None, jobs))
    return []


def read_metrics_log(store: Store) -> pl.DataFrame:
    """Return all records of the metrics log, in time order."""
    paths = sorted(store.root.glob(f"{StoreDirectory.METRICS_LOG}/*.jsonl"))
    records = [record for path in paths for record in _read_records(path)]
    return pl.DataFrame(records, schema=_RECORD_SCHEMA).sort("time")
