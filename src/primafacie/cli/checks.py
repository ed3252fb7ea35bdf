"""The result of one of `doctor`'s checks, and the external commands that checks run."""

import subprocess
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Check:
    """One line of `doctor`'s output. Only `FAIL` changes its exit status."""

    status: Literal["ok", "note", "FAIL"]
    subject: str
    message: str


def build_check(subject: str, error_message: str | None, success_message: str) -> Check:
    """Return a failed check if there is an `error_message`, and otherwise a passed one."""
    return Check("FAIL", subject, error_message) if error_message else Check("ok", subject, success_message)


def run_command(*command: str, stdin: str = "") -> tuple[bool, str]:
    """Return whether `command` succeeded, and its standard output or the reason for its failure."""
    try:
        result = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, str(error)
    return not result.returncode, (result.stderr if result.returncode else result.stdout).strip()
