"""The code digest changes with every file that a script can reach, and with no other."""

import re

import pytest

from primafacie.paths import PACKAGE, PROJECT
from primafacie.pipeline import fingerprint

MODULES = (
    "__init__",
    "first",
    "sub/__init__",
    "sub/middle",
    "sub/target",
    "unused/__init__",
    "unused/module",
)
TARGET = "sub/target.py"
COLLECTOR_SCRIPTS = (
    "face_validation",
    "face_images",
    "judgments",
    "judge_measurements",
    "met_collection",
    "met_scores",
)
STATISTICS_CODE = r"^(stats|reporting)/|/(analysis|specs)/|^paired/(?!__init__|config|judgments)"


@pytest.fixture
def package(tmp_path, monkeypatch):
    root = tmp_path / "primafacie"
    for name in [*(f"{module}.py" for module in MODULES), "sub/templates/page.html", "unused/data.csv"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    monkeypatch.setattr(fingerprint, "PACKAGE", root)
    yield root
    clear_caches()


def clear_caches():
    for function in vars(fingerprint).values():
        if hasattr(function, "cache_clear"):
            function.cache_clear()


def find_covered_files(package, script, parameters=""):
    """Edit each file in turn, and return those whose edit changes the digest."""

    def compute_digest():
        clear_caches()
        return fingerprint.compute_code_digest(script, parameters)

    covered, previous = set(), compute_digest()
    for path in sorted(filter(lambda path: path.is_file(), package.rglob("*"))):
        path.write_text(path.read_text() + "\n# edited\n")
        if previous != (previous := compute_digest()):
            covered.add(path.relative_to(package).as_posix())
    return covered


@pytest.mark.parametrize(
    "reference",
    [
        "import primafacie.sub.target",
        "import os, primafacie.sub.target as target",
        "from primafacie.sub import (  # (a comment)\n    target,\n)",
        "from primafacie.sub.target import function",
        "from primafacie.sub \\\n    import target",
        "from . import target",
        "from .target import function",
        "from ..sub.target import *",
        "from . import *",
        "def load():\n\ttry: pass\n\texcept OSError: from . import target",
        "class Loader:\n async def load(self, kind):\n  match kind:\n   case 1: import primafacie.sub.target",
        "from . import target\nTEXT = '''\ndef inside_a_string(): pass'''",
        "def first(): pass\ndef second(): from . import target\ndef third(): pass",
        "REGISTRY = {'name': 'primafacie.sub.target:function'}",
        'REGISTRY = {"name": "primafacie.sub.target.Class"}',
        'import_module(".target", "primafacie.sub")',
        'import_module(f"primafacie.sub.{name}")',
        'import_module("primafacie.sub." + name)',
        'import_module(f"{__package__}.{name}")',
        'discover_modules("primafacie.sub")',
    ],
)
def test_every_form_of_reference_is_followed(package, reference):
    (package / "first.py").write_text("import primafacie.sub.middle")
    (package / "sub/middle.py").write_text(f"from .. import first\n{reference}")
    assert find_covered_files(package, "from primafacie import first") == {
        "__init__.py",
        "first.py",
        "sub/__init__.py",
        "sub/middle.py",
        "sub/templates/page.html",
        TARGET,
    }


def test_the_imports_of_a_parent_package_are_followed(package):
    (package / "sub/__init__.py").write_text("from .target import function")
    assert TARGET in find_covered_files(package, "import primafacie.sub.middle")


def test_a_module_named_in_a_parameter_is_followed(package):
    assert TARGET in find_covered_files(package, "pass", repr(["primafacie.sub.target:function"]))


def test_prose_and_file_suffixes_are_not_references(package):
    (package / "first.py").write_text('"""See `primafacie.sub.target`."""\nNAMES = ".png", "..", "...", "."')
    assert find_covered_files(package, "import primafacie.first") == {"__init__.py", "first.py"}


def test_the_report_templates_count_for_the_report_and_not_for_an_analysis():
    def list_file_names(script):
        source = (PROJECT / "workflow/scripts" / script).read_text()
        return {path.name for path in fingerprint.find_reachable_files(source)}

    templates = {"report.html", "report.css", "sort.js"}
    assert templates <= list_file_names("report.py")
    assert templates.isdisjoint(list_file_names("analyze.py"))


@pytest.mark.parametrize("script", COLLECTOR_SCRIPTS)
def test_a_collector_reaches_no_statistics_or_report_code(script):
    source = (PROJECT / "workflow/scripts" / f"{script}.py").read_text()
    names = {path.relative_to(PACKAGE).as_posix() for path in fingerprint.find_reachable_files(source)}
    assert "pipeline/job.py" in names
    assert sorted(name for name in names if re.search(STATISTICS_CODE, name)) == []
