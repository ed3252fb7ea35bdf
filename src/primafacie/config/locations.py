"""The default location of the store, and the paths that rules can use."""

import os
import re
import stat
from pathlib import Path

PROJECT_STORE = Path("results/store")
SIBLING_STORE_NAME = "primafacie-store"
_MAX_NAME_BYTES = 255
# Snakemake expands {wildcards} and <pathvars> in every input and output.
_RULE_SYNTAX = re.compile(r"[{}\x00-\x1f]|<[a-z][a-z0-9_]*>")
# Readers expand globs, and sbatch gets a job's inputs as arguments inside a double-quoted shell string.
_GLOB_AND_SHELL_SYNTAX = re.compile(r'[*?[$`"\\]|^-')


def _refuse_syntax(path: Path, pattern: re.Pattern[str]) -> None:
    if match := pattern.search(str(path)):
        raise ValueError(
            f"{str(path)!r} has {match[0]!r}, which is special to Snakemake, SLURM or the shell. "
            "Use a path without it; environment variables are not expanded."
        )


def check_rule_path(path: Path) -> Path:
    """Return `path`, or raise `ValueError` if Snakemake would not take it literally."""
    _refuse_syntax(path, _RULE_SYNTAX)
    return path


def check_output_directory(path: Path) -> Path:
    """Return `path`, or raise `ValueError` if jobs could not write under it."""
    _refuse_syntax(check_rule_path(path), _GLOB_AND_SHELL_SYNTAX)
    if any(len(os.fsencode(name)) > _MAX_NAME_BYTES for name in path.parts):
        raise ValueError(f"'{path}' has a name above the limit of {_MAX_NAME_BYTES} bytes. Shorten it.")
    try:
        directory = path.expanduser()
    except RuntimeError:
        raise ValueError(f"'{path}' starts with ~ but names no user's home directory. Correct it.") from None
    if file := next(filter(Path.is_file, (directory, *directory.parents)), None):
        raise ValueError(f"{file} is a file. Name a directory.")
    return path


def get_default_store_directory(results_directory: Path) -> Path:
    """Return the store of a study that sets no `store_dir`.

    A run creates no directory that would change the result, so planning and later jobs agree.

    Args:
        results_directory: `results_dir`, with `~` expanded.

    Returns:
        `store` under `results_directory` if it exists. Otherwise `results/store` for results inside the
        working directory, and `primafacie-store` beside results elsewhere, which keeps it on their disk.
        Results directly under a directory of several users, such as `/tmp` or `/scratch`, hold their own.
    """
    private_store = results_directory / "store"
    if private_store.is_dir():
        return private_store
    absolute_directory = Path(os.path.abspath(results_directory))  # noqa: PTH100 (keeps symbolic links)
    if absolute_directory.is_relative_to(Path.cwd()):
        return PROJECT_STORE
    parent = absolute_directory.parent
    if parent.is_dir() and (parent.stat().st_mode & stat.S_ISVTX or not os.access(parent, os.W_OK)):
        return private_store
    return parent / SIBLING_STORE_NAME
