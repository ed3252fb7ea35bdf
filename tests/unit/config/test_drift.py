"""Generated files must be up to date with their sources."""

import tomllib
from itertools import chain

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from primafacie.config.reference import render_reference
from tests.support.environments import (
    ENVIRONMENT_DIRECTORY,
    EXTRAS,
    LOCK_FILE,
    LOCKED_EXTRAS,
    render_environment,
)
from tests.support.paths import REPOSITORY


@pytest.mark.parametrize("name", EXTRAS)
def test_conda_environments_follow_the_package(name):
    assert (ENVIRONMENT_DIRECTORY / f"{name}.yaml").read_text() == render_environment(name), "run `make lock`"


@pytest.mark.parametrize(("python_version", "extras"), LOCKED_EXTRAS.items())
def test_the_lock_file_pins_every_requirement(python_version, extras):
    def parse_requirements(lines):
        return [
            (canonicalize_name(requirement.name), requirement.specifier)
            for requirement in map(Requirement, lines)
            if not requirement.marker or requirement.marker.evaluate({"python_version": python_version})
        ]

    pins = dict(parse_requirements(LOCK_FILE.read_text().splitlines()[1:]))
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    optional = (project["optional-dependencies"][extra] for extra in ("models", "synthesis", *extras))
    for name, specifier in parse_requirements(chain(project["dependencies"], *optional)):
        if name != "primafacie":
            assert str(pins[name]).removeprefix("==") in specifier, f"{name}: run `make lock`"


def test_the_configuration_page_follows_the_schema():
    assert (REPOSITORY / "docs/configuration.md").read_text() == render_reference(), "run `make docs`"
