"""Completion markers. Each lists the files that one job added to the store.

A shared file system can show a marker before those files, so a job that reads one waits for them.
"""

import logging
import os
import time
from collections.abc import Iterable
from pathlib import Path

MARKER_DIRECTORY = "receipts"
"""Under `results_dir`."""
WAIT_SECONDS = 180
log = logging.getLogger(__name__)


def write_marker(path: str, files: Iterable[Path]) -> None:
    """Write a marker that lists those of `files` that still exist."""
    Path(path).write_text("".join(f"{file}\n" for file in files if file.exists()), encoding="utf-8")


def _find_unlisted_files(files: set[Path]) -> set[Path]:
    # Readers list a cache table's directory, and a listing can lag behind a lookup by name.
    directories = filter(Path.is_dir, {file.parent for file in files})
    return files - {Path(entry) for directory in directories for entry in os.scandir(directory)}


def wait_for_marked_files(marker_paths: Iterable[str]) -> None:
    """Wait up to `WAIT_SECONDS` for the files that the markers list.

    A timeout raises no error: the step that needs a missing entry reports it.
    """
    files = {Path(line) for path in marker_paths for line in Path(path).read_text("utf-8").splitlines()}
    deadline = time.monotonic() + WAIT_SECONDS
    while (files := _find_unlisted_files(files)) and time.monotonic() < deadline:
        log.info("Waiting for the file system to show %d files of the store.", len(files))
        time.sleep(2)
