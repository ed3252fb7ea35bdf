"""A small face study with one judge on a loopback server, run in process."""

import polars as pl

from primafacie.audits.faces.judging import create_schedule, judge_faces
from primafacie.audits.faces.judgment_tables import build_judgment_tables
from primafacie.audits.faces.sources.collect import build_image_table
from primafacie.audits.faces.trials import create_judge_context
from tests.support.chat_server import write_face_manifest

NO_CHECKS = {"cue_faces": 0, "audit_images": 0}


class HostedStudy:
    def __init__(self, server, make_study, directory):
        self.server, self.make_study, self.directory = server, make_study, directory

    def configure(self, face_count=2, judging=(), entry=(), faces=(), **config):
        """Replace the study, keeping the store."""
        faces = {"judges": ["hosted"], "only_scenarios": ["wealthy"]} | dict(faces)
        self.study = self.make_study(
            models={"hosted": self.server.entry(**dict(entry))},
            network={"attempts": 2, "backoff_seconds": 0.001},
            faces=write_face_manifest(self.directory, face_count)
            | faces
            | {"judging": {"checks": NO_CHECKS} | dict(judging)},
            **config,
        )
        self.images = build_image_table(self.study)
        self.context = create_judge_context(self.study, "hosted")
        return self

    def create_schedule(self):
        return create_schedule(self.study, "hosted", self.images)

    def list_unfinished_shards(self):
        schedule, scenarios = (
            self.create_schedule(),
            [row.scenario for row in self.study.faces.used_scenarios],
        )
        job_ids = [job_id for scenario in (None, *scenarios) for job_id in schedule.get_job_ids(scenario)]
        return sorted({int(job_id.split("/")[0]) for job_id in job_ids})

    def run(self):
        """Run every unfinished shard, and return the number of requests that were sent."""
        initial_count = len(self.server.requests)
        for shard_index in self.list_unfinished_shards():
            judge_faces(self.study, "hosted", shard_index, self.images)
        assert not self.list_unfinished_shards()
        return len(self.server.requests) - initial_count

    def collect_table(self):
        """Return the first scenario's judgments for all seeds."""
        tables = build_judgment_tables(self.study, "hosted", self.study.faces.used_scenarios[0], self.images)
        return pl.concat(table.with_columns(seed=seed) for seed, table in tables.items())
