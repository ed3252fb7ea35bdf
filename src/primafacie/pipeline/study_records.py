"""Records, under the store's `studies/`, of the cache keys that each study uses. `prune` keeps those keys.

`ID.json` describes a study's last successful run, and `ID.RUN.json` each run that has started since and
has not succeeded. A record holds no settings, so it holds no secret.
"""

import json
import logging
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from primafacie.config.study import StudyConfig
from primafacie.errors import UserError
from primafacie.hashing import digest
from primafacie.pipeline.store_references import StoreReference
from primafacie.store.files import write_atomically
from primafacie.store.keys import StoreDirectory
from primafacie.store.store import ReadOnlyStoreError, Store

STUDY_ID_FILE = ".study_id"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StudyRecord:
    """One file under `studies/`.

    Attributes:
        path: The file.
        working_directory: Where Snakemake ran, or None if the file is corrupt.
        results_directory: The run's absolute `results_dir`, or None if the file is corrupt.
        references: The keys in use, or None if the file is corrupt or release 0.2.0 wrote it.
        start_time_ns: When the run started, if it is in progress or was killed. Its keys are incomplete.
    """

    path: Path
    working_directory: Path | None = None
    results_directory: Path | None = None
    references: list[StoreReference] | None = None
    start_time_ns: int | None = None

    @property
    def study_id(self) -> str:
        return self.path.name.partition(".")[0]


def _serialize_record(
    study: StudyConfig, references: Sequence[StoreReference], start_time_ns: int | None
) -> bytes:
    # All judges share one set of images, which is written once.
    key_sets = dict.fromkeys(hashes for reference in references for _, hashes in reference.key_hashes)
    indexes = {hashes: index for index, hashes in enumerate(key_sets)}
    record = {
        "folder": str(Path.cwd()),
        "results": str(study.results.resolve()),
        "start_time_ns": start_time_ns,
        "references": [
            {
                "table": reference.table,
                "key_columns": reference.key_columns,
                "key_sets": {column: indexes[hashes] for column, hashes in reference.key_hashes},
            }
            for reference in dict.fromkeys(references)
        ],
        "key_sets": [sorted(hashes) for hashes in key_sets],
    }
    return json.dumps(record | {"digest": digest(record)}, separators=(",", ":")).encode()


def _read_record(path: Path) -> StudyRecord:
    try:
        record = json.loads(path.read_bytes())
        directories = Path(record["folder"]), Path(record["results"])
        if "config" in record:
            return StudyRecord(path, *directories)
        if record.pop("digest") != digest(record):
            return StudyRecord(path)
    except ValueError, KeyError, TypeError, PermissionError:
        return StudyRecord(path)
    key_sets = list(map(frozenset, record["key_sets"]))
    references = [
        StoreReference(
            entry["table"],
            tuple(entry["key_columns"]),
            tuple((column, key_sets[index]) for column, index in entry["key_sets"].items()),
        )
        for entry in record["references"]
    ]
    return StudyRecord(path, *directories, references, record["start_time_ns"])


def read_records(store: Store) -> list[StudyRecord]:
    """Return every record of the store, including the corrupt ones."""
    return [_read_record(path) for path in sorted(store.root.glob(f"{StoreDirectory.STUDIES}/*.json"))]


def forget_study(store: Store, name: str) -> list[StudyRecord]:
    """Delete a study's records, and return them. No model output is deleted.

    Args:
        store: The store that has the records.
        name: The study's ID, or its `results_dir`, which need not exist any more.

    Raises:
        UserError: `name` matches no study, or several.
    """
    records, directory = read_records(store), Path(name).expanduser().resolve()
    matches = [
        record
        for record in records
        if name == record.study_id
        or (record.results_directory and record.results_directory.resolve() == directory)
    ]
    study_ids = sorted({record.study_id for record in matches})
    if not study_ids:
        raise UserError(f"{store.root} has no record of the study '{name}'. `primafacie prune` lists them.")
    if len(study_ids) > 1:
        raise UserError(f"Several studies have used {directory}. Give one ID: {', '.join(study_ids)}.")
    store.require_writable()
    matches = [record for record in records if record.study_id == study_ids[0]]
    for record in matches:
        record.path.unlink()
    return matches


class RunRecorder:
    """Writes the records of one Snakemake run. A read-only store gets a warning and no record.

    Args:
        study: The run's config.
        list_references: Returns the store entries that a study uses at the time of the call.
    """

    def __init__(
        self, study: StudyConfig, list_references: Callable[[StudyConfig], list[StoreReference]]
    ) -> None:
        self._list_references = list_references
        self.study, self._run_id = study, uuid.uuid4().hex
        self._initial_references: list[StoreReference] = []

    def _get_study_id(self) -> str:
        """Return an ID that differs between a study, its copies, and later studies at the same path."""
        id_file = self.study.results / STUDY_ID_FILE
        if not id_file.exists():
            write_atomically(id_file, uuid.uuid4().hex.encode(), replace=False)
        return digest(self.study.results.resolve(), id_file.read_bytes().hex())[:12]

    def _write(self, suffix: str, references: list[StoreReference], start_time_ns: int | None = None) -> Path:
        store = self.study.store
        store.require_writable()
        path = store.root / StoreDirectory.STUDIES / f"{self._get_study_id()}{suffix}"
        store.write(path, _serialize_record(self.study, references, start_time_ns))
        return path

    def _list_final_references(self) -> list[StoreReference]:
        # The user may have edited a manifest since the jobs read it.
        exact_references = [reference for reference in self._initial_references if reference.is_exact]
        return self._list_references(self.study) + exact_references

    def record_start(self) -> None:
        """Protect the entries that the run will reuse, and all that are written until it ends."""
        self._initial_references = self._list_references(self.study)
        try:
            self._write(f".{self._run_id}.json", self._initial_references, time.time_ns())
        except ReadOnlyStoreError:
            log.warning(
                "The store %s is read-only, so it gets no record of this study.", self.study.store.root
            )

    def record_failure(self) -> None:
        """Protect the failed run's entries in addition to those of the last successful run."""
        # Without these keys, the record from `record_start` stays and protects more.
        with suppress(UserError, OSError):
            self._write(f".{self._run_id}.json", self._list_final_references())

    def record_success(self) -> None:
        """Replace the study's earlier records with the keys of this run."""
        with suppress(UserError):
            path = self._write(".json", self._list_final_references())
            released_record = path.with_stem(digest(self.study.results.resolve()))
            for superseded in (released_record, *path.parent.glob(f"{path.stem}.*.json")):
                superseded.unlink(missing_ok=True)
