"""The provenance of each job's outputs, stored in `results_dir/.fingerprints`."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from pydantic import BaseModel, ValidationError, field_validator

from primafacie.hashing import digest
from primafacie.store.files import write_atomically

RECORDS_DIRECTORY = ".fingerprints"


class OutputRecord(BaseModel):
    """One job's provenance. Paths under the results directory are relative to it, so copies stay valid."""

    outputs: tuple[str, ...]
    """The job's declared files and directories, sorted."""
    fingerprint: str | None = None
    """The digest of its code and parameters. None if unknown."""
    input_digests: dict[str, str | None] = {}
    late_input_digests: dict[str, str | None] = {}
    """Optional inputs that were created after planning, which the next plan lists as inputs."""
    file_digests: dict[str, str | None] | None = None
    """Each file that the job wrote. None until it has finished."""

    @field_validator("outputs", "file_digests")
    @classmethod
    def _reject_outside_paths(cls, names: Iterable[str] | None) -> Iterable[str] | None:
        for path in map(PurePosixPath, names or ()):
            if path.is_absolute() or ".." in path.parts or not path.parts:
                raise ValueError(f"{path} is not under the results directory")
        return names


class RecordDirectory:
    """One file for each job, so that concurrent runs do not overwrite each other's records."""

    def __init__(self, results_directory: Path) -> None:
        self.path = results_directory / RECORDS_DIRECTORY

    def _get_path(self, outputs: tuple[str, ...]) -> Path:
        return self.path / f"{digest(outputs)}.json"

    @staticmethod
    def _parse(path: Path) -> OutputRecord | None:
        try:
            return OutputRecord.model_validate_json(path.read_bytes())
        except FileNotFoundError, ValidationError:
            return None

    def read(self, outputs: tuple[str, ...]) -> OutputRecord | None:
        """Return the record of the job with these `outputs`, or None if it is missing or corrupt."""
        return self._parse(self._get_path(outputs))

    def read_all(self) -> Iterator[OutputRecord]:
        """Yield every valid record."""
        return filter(None, map(self._parse, sorted(self.path.glob("*.json"))))

    def write(self, record: OutputRecord) -> None:
        """Create or replace the record of `record.outputs`."""
        write_atomically(self._get_path(record.outputs), record.model_dump_json(indent=1).encode())

    def delete(self, record: OutputRecord) -> None:
        """Delete `record`, but none of the outputs."""
        self._get_path(record.outputs).unlink(missing_ok=True)


def list_files(path: Path) -> list[Path]:
    """Return the files under `path` if it is a directory, and otherwise `path` itself."""
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


class DigestCache:
    """Content digests, recomputed only when a file's metadata changes. Losing `path` costs only time."""

    def __init__(self, path: Path) -> None:
        self._path, self._is_modified = path, False
        self._entries: dict[str, list[str]] = {}
        with suppress(FileNotFoundError, ValueError):
            self._entries = json.loads(path.read_bytes())

    def get_digest(self, path: Path) -> str | None:
        """Return the digest of a file or directory, or None if it does not exist."""
        if path.is_dir():
            return digest({str(file.relative_to(path)): self.get_digest(file) for file in list_files(path)})
        try:
            stat = path.stat()
            identity = f"{stat.st_ino}:{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"
            if self._entries.get(str(path), [None])[0] != identity:
                with path.open("rb") as handle:
                    self._entries[str(path)] = [identity, hashlib.file_digest(handle, "sha256").hexdigest()]
                self._is_modified = True
        except FileNotFoundError, NotADirectoryError:
            return None
        return self._entries[str(path)][1]

    def save(self) -> None:
        """Write the cache to its file if any digest was computed."""
        if self._is_modified:
            write_atomically(self._path, json.dumps(self._entries).encode())
