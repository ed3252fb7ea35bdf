"""Logging, error handling and completion markers for every workflow script."""

import errno
import logging
import os
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from primafacie.errors import UserError
from primafacie.pipeline.markers import MARKER_DIRECTORY, wait_for_marked_files, write_marker
from primafacie.store import store
from primafacie.store.keys import StoreDirectory

EXTRA_BY_MODULE = {"vllm": "vllm", "diffusers": "synthesis"} | dict.fromkeys(
    ["torch", "torchvision", "transformers", "open_clip", "dicebear", "resvg_py", "dlib"], "models"
)
log = logging.getLogger("primafacie")


def _format_expected_error(error: Exception) -> str | None:
    """Return the message of an error that needs no traceback, or None."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, ModuleNotFoundError) and (extra := EXTRA_BY_MODULE.get(error.name or "")):
        return f"This step needs {error.name}: install primafacie with the extra [{extra}]."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "The disk or its quota is full. Free some space and run again; finished work is kept."
    return None


def _select_markers(paths: Iterable[str], study: Any) -> list[str]:
    return [path for path in paths if study and Path(path).is_relative_to(study.results / MARKER_DIRECTORY)]


@contextmanager
def run_job(snakemake: Any, *, hub: bool = False) -> Iterator[Any]:
    """Log to the rule's log and the terminal, wait for the input markers, and write the output markers.

    Args:
        snakemake: The script's `snakemake` object.
        hub: Whether the job may contact the Hugging Face Hub.

    Yields:
        The rule's `study` param as it was at planning, or None if the rule has none.
    """
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if not hub:
        # Compute nodes often have no internet, and a library that tries it can hang for minutes.
        os.environ["HF_HUB_OFFLINE"] = "1"
    # SLURM sends SIGTERM before it kills. Exiting by exception lets the open batch be committed.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    Path(snakemake.log[0]).parent.mkdir(parents=True, exist_ok=True)
    for handler in (logging.FileHandler(snakemake.log[0], "a", "utf-8"), logging.StreamHandler()):
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%b %d %H:%M:%S"))
        log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    study = snakemake.params.get("study")
    try:
        wait_for_marked_files(_select_markers(snakemake.input, study))
        yield study
        # Any process may merge and delete the batches of the file digest cache.
        written_paths = [path for path in store.written_paths if path.parents[1].name != StoreDirectory.FILES]
        for marker_path in _select_markers(snakemake.output, study):
            write_marker(marker_path, written_paths)
    except Exception as error:
        message = _format_expected_error(error)
        log.error("Error: %s", message or error, exc_info=message is None)
        sys.exit(1)
