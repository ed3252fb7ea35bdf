import os
import subprocess
import sys
import tarfile
from functools import cache

import pytest

from tests.support.environments import LOCK_FILE, WHEELS_ONLY
from tests.support.paths import REPOSITORY

UV = [sys.executable, "-m", "uv"]


class Installation:
    """A new virtual environment that cannot import from the checkout."""

    def __init__(self, directory, python_version):
        self.directory, self.python = directory, directory / "venv/bin/python"
        excluded = ("PYTHONPATH", "VIRTUAL_ENV")
        self.env = {name: value for name, value in os.environ.items() if name not in excluded}
        self.run(*UV, "venv", "--quiet", "--python", python_version, "venv")
        self.env["PATH"] = f"{self.python.parent}:{self.env['PATH']}"

    def run(self, *command, cwd=None, succeeds=True):
        result = subprocess.run(
            list(map(str, command)), cwd=cwd or self.directory, env=self.env, capture_output=True, text=True
        )
        assert (result.returncode == 0) == succeeds, (result.stdout + result.stderr)[-6000:]
        return result.stdout + result.stderr

    def install_with_uv(self, requirement, succeeds=True):
        options = ["--python", self.python, "--constraints", LOCK_FILE, *WHEELS_ONLY]
        return self.run(*UV, "pip", "install", "--quiet", *options, requirement, succeeds=succeeds)

    def install_with_pip(self, requirement, succeeds=True):
        pip = [sys.executable, "-m", "pip", "--python", self.python]
        options = ["--quiet", "--no-compile", "--constraint", LOCK_FILE, *WHEELS_ONLY]
        return self.run(*pip, "install", *options, requirement, succeeds=succeeds)


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """The wheel, built from the source distribution that is beside it."""
    directory = tmp_path_factory.mktemp("dist")
    subprocess.run([*UV, "build", "--quiet", "--out-dir", directory, REPOSITORY], check=True)
    return next(directory.glob("*.whl"))


@pytest.fixture(scope="session")
def git_url(wheel, tmp_path_factory):
    """A repository of the working tree, which may differ from the checkout's last commit."""
    directory = tmp_path_factory.mktemp("repository")
    with tarfile.open(next(wheel.parent.glob("*.tar.gz"))) as archive:
        archive.extractall(directory)
    [repository] = directory.iterdir()
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "--all"], ["commit", "--no-gpg-sign", "--message=Import"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    return f"git+{repository.as_uri()}"


@pytest.fixture(scope="session")
def install_wheel(wheel, tmp_path_factory):
    """Return a function that installs the wheel with no extras, once for each Python version."""

    @cache
    def install(python_version):
        installation = Installation(tmp_path_factory.mktemp("installed"), python_version)
        installation.install_with_uv(wheel)
        return installation

    return install


@pytest.fixture(scope="session")
def base_installation(install_wheel):
    return install_wheel("3.14")
