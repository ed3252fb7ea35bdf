"""`primafacie init`: creates a study directory that uses the installed workflow."""

import shutil
from pathlib import Path

from primafacie.errors import UserError
from primafacie.paths import PROJECT

# Resources that are not copied are read from the installed package, and follow its upgrades.
_COPIED_PATTERNS = (
    "config/*",
    "profiles/*/config.yaml",
    "resources/attributes.csv",
    "resources/question.yaml",
    "resources/scenarios.csv",
    "resources/valuation.yaml",
)
_SNAKEFILE = """\
# The workflow comes from the installed package. Your study is in config/ and resources/.
from primafacie.paths import PROJECT


include: PROJECT / "Snakefile"


# An included file cannot set the default target.
rule study:
    default_target: True
    input:
        rules.all.input,
"""


def create_study(directory: Path) -> list[Path]:
    """Write a study's files to `directory`, and return their paths relative to it.

    Raises:
        UserError: `directory` is a file, or contains one of the files. Nothing is overwritten.
    """
    copied_names = [
        path.relative_to(PROJECT) for pattern in _COPIED_PATTERNS for path in sorted(PROJECT.glob(pattern))
    ]
    names = [Path("Snakefile"), *copied_names]
    if directory.is_file():
        raise UserError(f"{directory} is a file. Choose a new directory.")
    if existing := [name for name in names if (directory / name).exists()]:
        raise UserError(
            f"{directory / existing[0]} exists already, so nothing was written. Choose a new directory."
        )
    for name in copied_names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(PROJECT / name, directory / name)
    (directory / "Snakefile").write_text(_SNAKEFILE)
    return names
