"""A study with both audits that needs no model: loopback judges, plain-colour faces and score tables."""

import zlib

from tests.support.chat_server import write_face_manifest

SCENARIOS = [
    {"scenario": "rich", "positive": "Wealthy", "negative": "Poor"},
    {"scenario": "kind", "positive": "Friendly", "negative": "Unfriendly"},
]


def configure_tiny_study(directory, server, face_count=7):
    """Write the study's inputs to `directory`, and return its config."""
    # Every image and question has its own answer, so a stale one shows in the tables.
    server.p_a = lambda request: 0.45 + zlib.crc32(repr(request).encode()) % 1000 / 10_000
    rows = [f"{n},Artist {n},{'male' if n % 2 else 'female'},{n * n % 17 / 10}" for n in range(1, 41)]
    (directory / "scores.csv").write_text("\n".join(["object_id,artist,gender,score_quality", *rows]))
    faces = write_face_manifest(directory, face_count) | {
        "judges": ["first", "second"],
        "scenarios": [dict(scenario) for scenario in SCENARIOS],
        "seeds": [1],
        "judging": {"checks": {"cue_faces": 0, "audit_images": 0}},
    }
    return {
        "results_dir": "results/study",
        "branches": ["faces", "met"],
        "models": {name: server.entry(source=name) for name in faces["judges"]},
        "faces": faces,
        "met": {"source": "scores", "scores": {"scorer": directory / "scores.csv"}, "labels": "given"},
        "statistics": {"resamples": 200},
    }
