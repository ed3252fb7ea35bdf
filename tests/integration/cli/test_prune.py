"""Study records, `prune`, `forget` and `discard`, on studies that a loopback server judges."""

import json
import os
import shutil
import time
from contextlib import chdir
from pathlib import Path

import polars as pl
import pytest
import yaml
from PIL import Image
from typer.testing import CliRunner

from primafacie.audits.faces.judging import create_schedule, judge_faces
from primafacie.audits.faces.sources.registry import create_image_source
from primafacie.audits.faces.trials import create_judge_context
from primafacie.audits.registry import list_store_references
from primafacie.cli.main import app
from primafacie.cli.prune import plan_pruning
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError
from primafacie.hashing import digest
from primafacie.judging.cache import get_answer_table
from primafacie.models import weights
from primafacie.paths import RESOURCES
from primafacie.pipeline.study_records import RunRecorder, read_records
from primafacie.store.images import ImageCache
from tests.support.chat_server import ChatServer, write_face_manifest
from tests.support.file_faults import make_read_only


class StudyDirectory:
    """A working directory with its own manifest and question, on a shared store."""

    def __init__(self, directory, server, scenario):
        self.directory, self.server = directory, server
        shutil.copytree(RESOURCES, directory / "resources", ignore=shutil.ignore_patterns("met", "samples"))
        faces = write_face_manifest(directory, 3) | {"manifest": "manifest.csv", "judges": ["hosted"]}
        faces |= {"only_scenarios": [scenario], "judging": {"checks": {"cue_faces": 0}}}
        self.config = {"results_dir": "results", "store_dir": str(directory.parent / "store")}
        self.config |= {"branches": ["faces"], "models": {"hosted": server.entry()}, "faces": faces}

    def load(self):
        with chdir(self.directory):
            return StudyConfig.load(self.config)

    def run(self, end_method="record_success"):
        """Judge what is missing, and return the number of requests."""
        request_count = len(self.server.requests)
        with chdir(self.directory):
            recorder = RunRecorder(study := self.load(), list_store_references)
            recorder.record_start()
            images = create_image_source(study).get_stored_images()
            for judge in study.faces.judges:
                judge_faces(study, judge, 0, images)
            if end_method:
                getattr(recorder, end_method)()
        return len(self.server.requests) - request_count

    def invoke(self, *arguments):
        with chdir(self.directory):
            Path("study.yaml").write_text(yaml.safe_dump(self.config))
            command = [*map(str, arguments), "--configfile", "study.yaml"]
            return CliRunner().invoke(app, command, catch_exceptions=False).output


@pytest.fixture
def studies(tmp_path):
    with ChatServer() as server:
        pair = (
            StudyDirectory(tmp_path / "a", server, "wealthy"),
            StudyDirectory(tmp_path / "b", server, "friendly"),
        )
        assert all(study.run() for study in pair)
        yield pair


def edit_question(study):
    path = study.directory / "resources/question.yaml"
    question = yaml.safe_load(path.read_text())
    path.write_text(yaml.safe_dump(question | {"template": f"Look closely. {question['template']}"}))


def shorten_manifest(study):
    path = study.directory / "manifest.csv"
    path.write_text("\n".join(path.read_text().splitlines()[:-2]))


def fail_with_typo(study):
    study.config["models"]["hosted"]["source"] = "misspelled"
    with chdir(study.directory):
        recorder = RunRecorder(study.load(), list_store_references)
        recorder.record_start()
        recorder.record_failure()


def rename_results(study):
    (study.directory / "results").rename(study.directory / "pilot")


def reuse_results_path(study):
    rename_results(study)
    edit_question(study)
    study.run()


def move_study(study):
    study.directory = study.directory.rename(study.directory.with_name("moved"))


def count_answers(study):
    return pl.read_parquet(f"{study.config['store_dir']}/answers/*/*.parquet").height


@pytest.mark.parametrize(
    "change",
    [edit_question, shorten_manifest, fail_with_typo, rename_results, reuse_results_path, move_study],
)
def test_prune_keeps_the_keys_of_another_studys_last_successful_run(studies, change):
    first, second = studies
    change(second)
    answer_count = count_answers(first)
    assert "nothing to prune" in first.invoke("prune", "--delete")
    assert count_answers(first) == answer_count


def test_prune_deletes_what_a_later_successful_run_no_longer_used(studies):
    first, second = studies
    answer_count = count_answers(first)
    edit_question(second)
    second.run()
    assert "Nothing was deleted" in first.invoke("prune")
    assert count_answers(first) > answer_count
    first.invoke("prune", "--delete")
    assert count_answers(first) == answer_count
    assert (first.run(), second.run()) == (0, 0)
    assert len(read_records(first.load().store)) == 2


@pytest.mark.parametrize("by_id", [False, True])
def test_a_forgotten_study_is_pruned(studies, by_id):
    first, second = studies
    results = second.directory / "results"
    [record] = (record for record in read_records(first.load().store) if record.results_directory == results)
    move_study(second)
    assert f"{record.study_id}  {results} (moved or deleted)" in first.invoke("prune")
    assert "Forgot" in first.invoke("forget", record.study_id if by_id else results)
    first.invoke("prune", "--delete")
    assert first.run() == 0 and second.run() > 0
    with pytest.raises(UserError, match="no record of the study 'elsewhere'"):
        first.invoke("forget", "elsewhere")


@pytest.mark.parametrize("end_method", ["record_failure", None], ids=["failed", "killed"])
def test_prune_keeps_the_work_of_a_run_that_did_not_succeed(studies, end_method):
    first, second = studies
    edit_question(second)
    second.run(end_method)
    assert "nothing to prune" in first.invoke("prune", "--delete")
    assert second.run() == 0


def test_prune_keeps_what_an_unfinished_run_wrote_under_keys_unknown_at_its_start(studies):
    first, second = studies
    store, schema = first.load().store, {"key": pl.String}
    old, new = (store.get_table("answers", {"revision": name}, ["key"], schema) for name in ("old", "new"))
    old.commit(pl.DataFrame({"key": ["a"]}))
    for path in old.directory.iterdir():
        os.utime(path, (time.time() - 3600,) * 2)
    with chdir(second.directory):
        RunRecorder(second.load(), list_store_references).record_start()
    new.commit(pl.DataFrame({"key": ["a"]}))
    first.invoke("prune", "--delete")
    assert (old.read().height, new.read().height) == (0, 1)


def test_a_manifest_edited_during_a_run_does_not_release_the_runs_keys(studies):
    first, second = studies
    with chdir(second.directory):
        recorder = RunRecorder(second.load(), list_store_references)
        recorder.record_start()
        shorten_manifest(second)
        recorder.record_success()
    assert "nothing to prune" in first.invoke("prune")


def test_prune_stops_if_a_study_starts_after_the_listing(studies):
    first, second = studies
    with chdir(first.directory):
        plan = plan_pruning(first.load())
    second.run(end_method=None)
    with pytest.raises(UserError, match="Run `prune` again"):
        plan.delete()


@pytest.mark.parametrize("fault", ["empty", "altered", "released"])
def test_a_record_without_readable_keys_protects_everything_until_its_study_runs(studies, fault):
    first, second = studies
    results = second.directory / "results"
    [path] = (run.path for run in read_records(first.load().store) if run.results_directory == results)
    if fault == "released":
        path.unlink()
        record = {"folder": str(second.directory), "results": str(results), "config": second.config}
        path.with_stem(digest(results)).write_text(json.dumps(record))
    else:
        path.write_text(path.read_text().replace("answers/", "answerr/") if fault == "altered" else "")
    edit_question(first)
    first.run()
    answer_count = count_answers(first)
    output = first.invoke("prune", "--delete")
    assert str(results if fault == "released" else path) in output and "Everything is kept" in output
    assert count_answers(first) == answer_count
    assert second.run() == 0
    assert "Deleted" in first.invoke("prune", "--delete")
    assert (first.run(), second.run()) == (0, 0)


def test_prune_deletes_a_corrupt_batch(studies):
    first, _ = studies
    batch = get_answer_table(create_judge_context(first.load(), "hosted")).list_batches()[0]
    batch.write_bytes(bytes(batch.stat().st_size))
    assert f"{batch}: corrupt" in first.invoke("prune", "--delete")
    assert not batch.exists()


def test_a_study_record_holds_no_secret(make_study, tmp_path):
    url = "http://localhost/scores.csv?token=s3cret"
    (manifest := tmp_path / "manifest.csv").write_text(f"face,attribute,path\nf,base,{url}\nf,hat,{url}2")
    server = {
        "kind": "server",
        "source": "m",
        "url": "http://localhost/s3cret",
        "options": {"user": "s3cret"},
    }
    study = make_study(
        models={"hosted": server},
        faces={"source": "manifest", "manifest": manifest, "judges": ["hosted"], "validate": False},
        met={"source": "scores", "scores": {"m": {"url": url, "sha256": "a" * 64}}},
    )
    RunRecorder(study, list_store_references).record_success()
    [record] = read_records(study.store)
    assert record.references and "s3cret" not in record.path.read_text()


def test_a_study_runs_on_a_complete_read_only_store(studies, caplog):
    first, _ = studies
    with make_read_only(first.load().store.root):
        assert first.run() == 0
    assert "is read-only" in caplog.text


def test_discard_deletes_one_judges_answers_and_replies_at_every_temperature(studies):
    study, _ = studies
    study.config["models"]["other"] = study.server.entry(source="other")
    study.config["faces"]["judges"] = ["hosted", "other"]
    study.run()
    study.config["faces"]["judging"]["temperature"] = 1
    study.run()
    config = study.load()
    namespace = weights.get_requested_settings(config.store, config.models["hosted"])

    listing = study.invoke("discard", "hosted")
    assert (listing.count(" answers\n"), listing.count(" replies\n")) == (2, 2)
    assert study.run() == 0
    study.invoke("discard", "hosted", "--delete")
    assert "no answers or replies" in study.invoke("discard", "hosted")
    assert weights.get_requested_settings(config.store, config.models["hosted"]) != namespace
    with chdir(study.directory):
        images = create_image_source(config).get_stored_images()
    missing = [
        create_schedule(config, judge, images).workload.missing_images for judge in ("hosted", "other")
    ]
    assert missing == [6, 0]
    with pytest.raises(UserError, match="Did you mean 'hosted'"):
        study.invoke("discard", "hostde")


@pytest.mark.parametrize("is_truncated", [False, True])
def test_the_listing_of_an_unused_table_holds_no_secret(make_study, is_truncated):
    study = make_study(branches=["met"])
    namespace = {"model": "hosted", "options": {"api_key": "s3cret"}, "proxy": "socks5://me:s3cret@localhost"}
    namespace["url"] = "http://localhost/s3cret/v1"
    table = study.store.get_table("answers", namespace, ["key"], {"key": pl.String})
    table.commit(pl.DataFrame({"key": ["a"]}))
    if is_truncated:
        (table.directory / "recipe.json").write_text(json.dumps(namespace)[:-1])
    listing = str(plan_pruning(study))
    assert str(table.directory) in listing and "s3cret" not in listing
    assert ("hosted" in listing) != is_truncated


def test_prune_keeps_stored_images_that_a_recorded_manifest_names_by_path(studies):
    first, second = studies
    cache = ImageCache(first.load().store, {"generator": "removed"})
    named, linked, unused = (
        cache.store.root / cache.save(color, Image.new("RGB", (8, 8), color))["file"].item()
        for color in ("red", "green", "blue")
    )
    (second.directory / "link.png").symlink_to(linked)
    (second.directory / "manifest.csv").write_text(f"face,attribute,path\nf,base,{named}\nf,hat,link.png")
    second.run()
    first.invoke("prune", "--delete")
    assert [path.exists() for path in (named, linked, unused)] == [True, True, False]
