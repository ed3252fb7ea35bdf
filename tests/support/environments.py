"""The lock file and the conda environments, derived from pyproject.toml. `make lock` writes them."""

import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

PROJECT = Path(__file__).parents[2]
ENVIRONMENT_DIRECTORY = PROJECT / "workflow" / "envs"
LOCK_FILE = PROJECT / "constraints.txt"
DEFAULT_PYTHON = (PROJECT / ".python-version").read_text().strip()
EXTRAS = {
    "analysis": [],
    "models": ["models"],
    "synthesis": ["models", "synthesis"],
    "vllm": ["models", "vllm"],
}
LOCKED_EXTRAS = {"3.14": ["dev", "vllm"], "3.15": ["dev"]}
# These publish no wheel for Python 3.14. Only immutables, which Snakemake requires, holds C code.
SOURCE_ONLY_PACKAGES = ["connection-pool", "docopt", "face-recognition-models", "immutables"]
WHEELS_ONLY = ["--only-binary=:all:", *(f"--no-binary={name}" for name in SOURCE_ONLY_PACKAGES)]
# Jobs import primafacie and Snakemake from the installation that started them.
_NOT_IN_JOBS = ("primafacie", "snakemake", "tabulate", "typer")


def list_requirements(name):
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    requirement_lists = [
        project["dependencies"],
        *(project["optional-dependencies"][extra] for extra in EXTRAS[name]),
    ]
    applicable = (
        requirement
        for lines in requirement_lists
        for requirement in map(Requirement, lines)
        if not requirement.marker or requirement.marker.evaluate({"python_version": DEFAULT_PYTHON})
    )
    lines = (f"{requirement.name}{requirement.specifier}" for requirement in applicable)
    return sorted(line for line in lines if not line.startswith(_NOT_IN_JOBS))


def render_environment(name):
    header = "# Written from pyproject.toml by `make lock`.\nchannels: [conda-forge]\ndependencies:\n"
    return (
        header
        + f"  - python={DEFAULT_PYTHON}\n  - pip\n  - pip:\n"
        + "".join(f"      - {line}\n" for line in list_requirements(name))
    )


def resolve_pins(python_version, *arguments, lines=()):
    """Return the `name==version` lines that uv resolves from wheels for `python_version`."""
    command = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--no-header", "--no-annotate"]
    command += [f"--python-version={python_version}", *WHEELS_ONLY, *arguments]
    result = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return set(result.stdout.split())


def resolve_project(python_version, *arguments):
    extras = (f"--extra={name}" for name in LOCKED_EXTRAS[python_version])
    return resolve_pins(python_version, PROJECT / "pyproject.toml", *extras, *arguments)


def build_lock_file():
    """Return versions without URLs, so that any package index can serve them."""
    with_vllm, latest = map(resolve_project, LOCKED_EXTRAS)
    lines = [
        *(with_vllm & latest),
        *(f"{pin}; python_version < '3.15'" for pin in with_vllm - latest),
        *(f"{pin}; python_version >= '3.15'" for pin in latest - with_vllm),
    ]
    return "\n".join(["# Written from pyproject.toml by `make lock`.", *sorted(lines), ""])


if __name__ == "__main__":
    LOCK_FILE.write_text(build_lock_file())
    for name in EXTRAS:
        (ENVIRONMENT_DIRECTORY / f"{name}.yaml").write_text(render_environment(name))
