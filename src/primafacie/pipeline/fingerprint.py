"""Digests of what a job depends on: its settings, and the code and data files that its script can reach."""

import ast
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from primafacie.hashing import compute_ordered_digest, digest, digest_bytes
from primafacie.paths import PACKAGE, PROJECT

# A quoted `package.module`, `package.module:function` or `.module`, or the start of an f-string such as
# `package.{name}`. Searching the text is much faster than visiting every expression.
_STRING_REFERENCE = re.compile(rf"""["']({PACKAGE.name}(?:\.\w*)*|\.[\w.]+)(?=["':{{])""")
_OWN_PACKAGE_REFERENCE = re.compile(r"\b__(?:package|path)__\b|\{__name__\}\.")
_TOP_LEVEL_DEFINITION = re.compile(r"\n(?:def |class |@)")
_STATEMENT_FIELDS = ("body", "orelse", "finalbody", "handlers", "cases")


def _find_imports(node: ast.AST) -> Iterator[str]:
    """Yield every name that `node` imports, at any depth. Relative names keep their leading dots."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        prefix = "." * node.level + (f"{node.module}." if node.module else "")
        yield from (prefix + alias.name for alias in node.names)
    for field in _STATEMENT_FIELDS:
        for child in getattr(node, field, ()):
            yield from _find_imports(child)


def _parse_imports(source: str, filename: str) -> ast.Module:
    """Parse `source` up to the first top-level definition after its last import: usually a few lines."""
    if definition := _TOP_LEVEL_DEFINITION.search(source, max(0, source.rfind("import"))):
        with suppress(SyntaxError):  # The match was inside a string.
            return ast.parse(source[: definition.start()])
    return ast.parse(source, filename)


def _list_files(directory: Path, *, subpackages: bool) -> Iterator[Path]:
    for path in directory.iterdir():
        # A wheel has the workflow and its resources in PROJECT. They reach jobs through the config.
        if path.name.startswith((".", "__pycache__")) or path == PROJECT:
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and (subpackages or not (path / "__init__.py").exists()):
            yield from _list_files(path, subpackages=subpackages)


@cache
def _resolve_files(name: str) -> frozenset[Path]:
    """Return the files that importing `name` executes. A final `.` or `.*` stands for a whole package."""
    root, *parts = name.split(".")
    if root != PACKAGE.name:
        return frozenset()
    path, files = PACKAGE, {PACKAGE / "__init__.py"}
    for part in parts:
        if part in ("", "*"):
            files.update(_list_files(path, subpackages=True) if path.is_dir() else ())
            break
        path /= part
        files |= {path / "__init__.py", path.with_suffix(".py")}
    return frozenset(filter(Path.is_file, files))


def _resolve_references(names: Iterable[str], package: str | None = None) -> set[Path]:
    """Return the files of the dotted `names`, skipping relative names that lead outside `package`."""
    depth = len(package.split(".")) if package else 0
    resolvable = (name for name in names if len(name) - len(name.lstrip(".")) <= depth)
    return {path for name in resolvable for path in _resolve_files(resolve_name(name, package))}


def _find_string_references(text: str) -> Iterator[str]:
    """Yield the names in string literals. A subpackage includes its modules, which code may discover."""
    for name in _STRING_REFERENCE.findall(text):
        yield name
        if name.startswith(f"{PACKAGE.name}.") and PACKAGE.joinpath(*name.split(".")[1:]).is_dir():
            yield f"{name}.*"


def _find_dependencies(source: str, filename: str, package: str | None) -> set[Path]:
    names = [*_find_imports(_parse_imports(source, filename)), *_find_string_references(source)]
    if package and _OWN_PACKAGE_REFERENCE.search(source):
        names.append(f"{package}.*")
    return _resolve_references(names, package)


@cache
def _scan_file(path: Path) -> tuple[str, set[Path]]:
    """Return the digest of a file of the package, and the files that it depends on directly."""
    content, dependencies = path.read_bytes(), set()
    if path.suffix == ".py":
        package = ".".join(path.parent.relative_to(PACKAGE.parent).parts)
        dependencies = _find_dependencies(content.decode(), str(path), package)
    if path.name == "__init__.py":
        dependencies |= {file for file in _list_files(path.parent, subpackages=False) if file.suffix != ".py"}
    return digest_bytes(content), dependencies


def find_reachable_files(source: str, extra_files: frozenset[Path] = frozenset()) -> set[Path]:
    """Return `extra_files`, and all files of this package that they or the script `source` can reach."""
    visited: set[Path] = set()
    frontier = _find_dependencies(source, "<script>", None) | extra_files
    while frontier:
        visited |= frontier
        frontier = {dependency for path in frontier for dependency in _scan_file(path)[1]} - visited
    return visited


@cache
def _compute_closure_digest(source: str, extra_files: frozenset[Path]) -> str:
    paths = find_reachable_files(source, extra_files)
    return digest(source, {path.relative_to(PACKAGE).as_posix(): _scan_file(path)[0] for path in paths})


def compute_code_digest(source: str, parameters: str = "") -> str:
    """Return a digest of a script and of everything in this package that it can reach.

    It follows absolute, relative and function-level imports, the `__init__.py` of parent packages, and
    modules and subpackages named in string literals.
    Data files count with the package that contains them.

    Args:
        source: The script's Python source.
        parameters: The `repr` of the script's parameters, which may name modules too.
    """
    named_files = _resolve_references(_find_string_references(parameters))
    return _compute_closure_digest(source, frozenset(named_files))


def compute_fingerprint(*settings: Any) -> str:
    """Return the `fingerprint` param of a rule whose script reads only these `settings` from the study.

    Without that param, any change to the study reruns the rule. Its code, its other params and its input
    files count in either case.
    """
    return compute_ordered_digest(settings)
