"""Corrupt and discarded answers are computed again by the next Snakemake run."""

import polars as pl

from tests.support.chat_server import ChatServer, write_face_manifest
from tests.support.file_faults import flip_bit

TABLE = "results/faces/judgments/hosted/wealthy/seed1.parquet"


def test_a_run_replaces_corrupt_and_discarded_answers(workflow):
    def run_and_read():
        workflow.run(TABLE)
        return pl.read_parquet(workflow.directory / TABLE)["p_positive"].to_list()

    with ChatServer() as server:
        faces = write_face_manifest(workflow.directory, 2) | {
            "judges": ["hosted"],
            "only_scenarios": ["wealthy"],
        }
        faces["judging"] = {"checks": {"cue_faces": 0, "audit_images": 0}}
        workflow.config |= {"branches": ["faces"], "models": {"hosted": server.entry()}, "faces": faces}
        original = run_and_read()

        for batch in workflow.results.glob("store/answers/*/*.parquet"):
            flip_bit(batch, 200)
        (workflow.directory / TABLE).unlink()
        request_count = len(server.requests)
        assert run_and_read() == original
        assert len(server.requests) > request_count

        server.p_a = lambda query: 0.45
        workflow.run_cli("discard", "hosted", "--delete", "--configfile", "mine.yaml")
        assert run_and_read() != original
