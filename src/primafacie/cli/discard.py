"""The deletion of one judge's stored answers and replies, so that the next run recomputes them."""

import json
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from primafacie.audits.faces.trials import create_judge_context
from primafacie.cli.prune import require_no_run
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError, suggest_name
from primafacie.judging.cache import list_cache_tables
from primafacie.models import weights
from primafacie.models.registry import find_backend
from primafacie.pipeline.study_records import read_records
from primafacie.store.keys import NAMESPACE_FILE
from primafacie.store.store import CacheTable, scan_batches

# Fields of a cache namespace that describe how a judge was asked, not which judge it is.
_DECODING_FIELDS = {"temperature", "max_tokens", "version", "vllm_version", "embeddings"}
_DECODING_FIELDS |= {"search_version", "parser_version", "default_template_variables"}


def _identify_judge(namespace: Any) -> dict[str, Any]:
    return {name: value for name, value in dict(namespace).items() if name not in _DECODING_FIELDS}


@dataclass(frozen=True)
class JudgeOutputs:
    """One judge's cache tables, each with its number of entries."""

    study: StudyConfig
    judge: str
    entry_counts: dict[Path, int]

    def __str__(self) -> str:
        return "\n".join(f"{path}: {count:,} {path.parent.name}" for path, count in self.entry_counts.items())

    def delete(self) -> None:
        """Delete the tables, for every study that shares the store."""
        store = self.study.store
        require_no_run(read_records(store))
        weights.mark_discarded(store, self.study.models[self.judge])
        for directory in self.entry_counts:
            shutil.rmtree(directory)


def find_judge_outputs(study: StudyConfig, judge: str) -> JudgeOutputs:
    """Return the stored answers and replies of `judge`, at every temperature and reply length.

    Raises:
        UserError: The catalogue has no judge of that name.
    """
    judges = [name for name, model in study.models.items() if find_backend(model)]
    if judge not in judges:
        raise UserError(f"The catalogue has no judge '{judge}'. {suggest_name(judge, judges)}")
    entry_counts = {}
    for current in list_cache_tables(create_judge_context(study, judge)):
        for directory in sorted(current.directory.parent.glob("*/")):
            is_match = directory == current.directory
            with suppress(FileNotFoundError, ValueError):
                namespace = json.loads((directory / NAMESPACE_FILE).read_bytes())
                is_match |= _identify_judge(namespace) == _identify_judge(current.namespace)
            if is_match:
                batches = CacheTable(study.store, directory, {}, [], {}).list_batches()
                entry_counts[directory] = (
                    scan_batches(batches).select(pl.len()).collect().item() if batches else 0
                )
    return JudgeOutputs(study, judge, entry_counts)
