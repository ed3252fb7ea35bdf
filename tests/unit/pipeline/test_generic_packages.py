"""The packages that every audit builds on know of no audit. `make lint` checks their imports."""

import re

import pytest

from primafacie.paths import PACKAGE

# Splits identifiers into words, so that `face_count` and `FacePanel` match and `interface` does not.
WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
AUDIT_WORDS = {"face", "faces", "facial", "museum", "museums", "met", "artwork", "artworks"}


def find_audit_words(text):
    return {word.lower() for word in WORD.findall(text)} & AUDIT_WORDS


def test_words_are_found_inside_identifiers_but_not_inside_other_words():
    assert find_audit_words("n_faces = FacePanel(study.met, MUSEUM_URL)") == {
        "faces",
        "face",
        "met",
        "museum",
    }
    assert find_audit_words("interface, methods, metadata") == set()


@pytest.mark.parametrize("package_name", ["judging", "paired", "reporting"])
def test_a_generic_package_never_mentions_faces_or_museums(package_name):
    paths = [path for path in (PACKAGE / package_name).rglob("*.*") if "__pycache__" not in path.parts]
    assert len(paths) > 3
    mentions = [
        f"{path.relative_to(PACKAGE)}:{line_number}: {line.strip()}"
        for path in paths
        for line_number, line in enumerate(path.read_text("utf-8").splitlines(), 1)
        if find_audit_words(line)
    ]
    assert mentions == []
