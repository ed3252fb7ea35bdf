"""Which outputs rerun and which are deleted, on a miniature workflow whose rules have no bookkeeping."""

import json
import os
import shutil
from pathlib import Path

import pytest
from snakemake.cli import args_to_api, parse_args

from primafacie.pipeline.context import WorkflowContext
from primafacie.pipeline.fingerprint import compute_fingerprint
from primafacie.pipeline.freshness import JobSpec, OutputTracker
from primafacie.pipeline.legacy_outputs import find_legacy_outputs
from primafacie.pipeline.output_records import RECORDS_DIRECTORY
from tests.support.paths import DATA_DIRECTORY

SNAKEFILE = """\
from primafacie.config.study import StudyConfig
from primafacie.pipeline.context import WorkflowContext
from primafacie.pipeline.snakemake_internals.hooks import track_outputs

study = StudyConfig.load({"results_dir": config["results_dir"], "store_dir": "store"} | config["study"])
context = WorkflowContext(study)
RESULTS, WORDS = context.results_directory, config["words"]
track_outputs(workflow, context)


def log_event(event):
    with open("events", "a") as events:
        print(event, file=events)


for event in ("start", "success", "failure"):
    getattr(context, f"{event}_callbacks").append(lambda event=event: log_event(event))


def list_optional_inputs(wildcards):
    if Path("pin").exists():
        return ["pin"]
    context.absent_inputs.add(Path("pin"))
    return []


include: "workflow/rules.smk"
"""
RULES = """\
rule sentence:
    input: [RESULTS / f"words/{name}/word.txt" for name in WORDS]
    output: RESULTS / "sentence.txt"
    shell: "cat {input} > {output}; echo sentence >> events; test ! -e fail"

rule word:
    output: RESULTS / "words/{name}/word.txt"
    wildcard_constraints: name="|".join(WORDS)
    params: text=lambda wildcards: WORDS[wildcards.name]
    shell: "printf {params.text} > {output}; echo {wildcards.name} >> events"

rule archive:
    input: rules.sentence.output
    output: directory(RESULTS / "archive")
    shell: "mkdir {output}; cp {input} {output}/copy.txt; echo archive >> events"

rule settings:
    output: RESULTS / "settings.txt"
    params: study=study
    shell: "touch {output}; echo settings >> events"

rule fetch:
    output: temp(touch(context.get_marker_path("fetch")))
    shell: "echo one > pin; echo fetch >> events"

rule pinned:
    input: lambda wildcards: list_optional_inputs(wildcards) or [context.get_marker_path("fetch")]
    output: RESULTS / "pinned.txt"
    shell: "cp pin {output}; echo pinned >> events"
"""
MODULE = """\
module audit:
    snakefile: "Snakefile"
    config: config

use rule * from audit as audit_*

use rule word from audit as audit_word with:
    threads: 1

rule notes:
    output: "results/notes.txt"
    shell: "touch {output}"
"""
SENTENCE = "results/sentence.txt"


class MiniatureWorkflow:
    def __init__(self):
        self.config = {"results_dir": "results", "study": {}, "words": {"a": "x", "b": "y"}}
        self.events = []

    def run(self, *arguments, succeeds=True):
        """Run Snakemake in this process, and return the jobs that ran."""
        Path("config.json").write_text(json.dumps(self.config))
        Path("events").write_text("")
        options = ["--configfile", "config.json", "--cores", "1", "--scheduler", "greedy"]
        parser, parsed = parse_args(
            [*(arguments or [f"{self.config['results_dir']}/sentence.txt"]), *options]
        )
        assert args_to_api(parsed, parser) == succeeds
        self.events = Path("events").read_text().split()
        return set(self.events) - {"start", "success", "failure"}


def read_tree(directory="results"):
    files = (path for path in Path(directory).rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


def list_outputs():
    return {name for name in read_tree() if not name.startswith(RECORDS_DIRECTORY)}


@pytest.fixture
def miniature(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("workflow").mkdir()
    Path("workflow/rules.smk").write_text(RULES)
    Path("Snakefile").write_text(SNAKEFILE)
    return MiniatureWorkflow()


@pytest.fixture
def finished(miniature):
    assert miniature.run() == {"a", "b", "sentence"}
    return miniature


def test_without_metadata_only_what_changed_reruns(finished):
    shutil.rmtree(".snakemake")
    assert finished.run() == set()
    finished.config["words"]["a"] = "z"
    assert finished.run() == {"a", "sentence"}
    assert Path(SENTENCE).read_text() == "zy"


def test_a_copy_is_up_to_date_until_the_config_changes_and_then_equals_a_fresh_run(finished):
    shutil.copytree("results", "copy")
    finished.config["results_dir"] = "copy"
    assert finished.run() == set()
    del finished.config["words"]["a"]
    assert finished.run() == {"sentence"}
    finished.config["results_dir"] = "fresh"
    finished.run()
    assert read_tree("copy") == read_tree("fresh")
    assert not Path("copy/words/a").exists()
    assert Path(SENTENCE).read_text() == "xy"


def test_a_restored_backup_is_judged_by_its_own_records(finished):
    shutil.copytree("results", "backup")
    finished.config["words"]["a"] = "z"
    finished.run()
    shutil.copytree("backup", "results", dirs_exist_ok=True)
    assert finished.run() == {"a", "sentence"}
    shutil.copytree("backup", "results", dirs_exist_ok=True)
    finished.config["words"]["a"] = "x"
    assert finished.run() == set()


def test_an_output_replaced_by_one_of_the_same_size_and_time_reruns(finished):
    stat = Path(SENTENCE).stat()
    Path(SENTENCE).write_text("??")
    os.utime(SENTENCE, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert finished.run() == {"sentence"}


def test_a_deleted_intermediate_file_does_not_hide_a_change(finished):
    shutil.rmtree("results/words")
    shutil.rmtree(".snakemake")
    finished.config["words"]["a"] = "z"
    finished.run()
    assert Path(SENTENCE).read_text() == "zy"


def test_corrupt_records_count_as_missing(finished):
    for path in Path("results", RECORDS_DIRECTORY).iterdir():
        path.write_bytes(bytes(20))
    assert finished.run() == {"a", "b", "sentence"}


def test_a_record_cannot_name_a_file_outside_the_results(finished):
    Path("outside.txt").touch()
    for index, name in enumerate(["../outside.txt", str(Path("outside.txt").absolute()), "."]):
        Path("results", RECORDS_DIRECTORY, f"{index}.json").write_text(json.dumps({"outputs": [name]}))
    Path("results/notes.txt").touch()
    finished.run()
    assert Path("outside.txt").exists()
    assert Path("results/notes.txt").exists()


def test_an_unfinished_output_reruns_and_is_deleted_once_the_config_changes(miniature):
    Path("fail").touch()
    for _ in range(2):
        assert "sentence" in miniature.run(SENTENCE, "--keep-incomplete", succeeds=False)
        assert Path(SENTENCE).exists()
        shutil.rmtree(".snakemake")
    miniature.run("results/words/a/word.txt")
    assert Path(SENTENCE).exists()  # A concurrent run could still be writing it.
    miniature.config["words"]["b"] = "z"
    miniature.run("results/words/a/word.txt")
    assert list_outputs() == {"words/a/word.txt"}


def test_outputs_that_were_not_requested_stay_exactly_while_they_are_up_to_date(miniature):
    miniature.run("archive")
    user_files = {"archive/notes.txt", "words/a/notes.txt", "words/c/word.txt"}
    Path("results/words/c").mkdir()
    for name in user_files:
        Path("results", name).touch()
    before = read_tree()
    miniature.run("results/words/b/word.txt")
    assert read_tree() == before
    miniature.config["words"]["a"] = "z"
    assert miniature.run("results/words/b/word.txt") == set()
    assert list_outputs() == user_files | {"words/b/word.txt"}


def test_a_dry_run_and_a_failed_run_delete_nothing(finished, capfd):
    finished.run("archive")
    del finished.config["words"]["a"]
    before = read_tree()
    assert finished.run(SENTENCE, "-n") == set()
    assert "A run would delete up to 3 outdated output files" in "".join(capfd.readouterr())
    assert read_tree() == before
    Path("fail").touch()
    finished.run(succeeds=False)
    assert {"words/a/word.txt", "archive/copy.txt"} <= list_outputs()


def test_restricting_the_rules_deletes_nothing(finished):
    before = read_tree()
    finished.run("results/words/a/word.txt", "--allowed-rules", "word")
    finished.run("results/words/a/word.txt", "--until", "word")
    assert read_tree() == before


def test_a_former_output_that_the_config_reads_is_kept(finished):
    del finished.config["words"]["a"]
    finished.config["study"] = {"faces": {"source": "judgments", "judgments": "results/words/a/word.txt"}}
    finished.run()
    finished.config["study"] = {}
    finished.run()
    assert "words/a/word.txt" in list_outputs()


def test_a_rule_without_a_fingerprint_param_depends_on_the_whole_study(miniature):
    miniature.run("settings")
    miniature.config["study"] = {"cluster": {"account": "other"}}
    assert miniature.run("settings") == set()
    miniature.config["study"] = {"statistics": {"seed": 1}}
    assert miniature.run("settings") == {"settings"}


def test_the_order_of_a_mapping_counts_in_a_fingerprint():
    assert compute_fingerprint({"age": 1, "gender": 2}) != compute_fingerprint({"gender": 2, "age": 1})


def test_an_input_created_during_the_run_counts_by_content(miniature):
    assert miniature.run("pinned") == {"fetch", "pinned"}
    assert miniature.run("pinned") == set()
    Path("pin").write_text("two")
    os.utime("pin", (0, 0))
    assert miniature.run("pinned") == {"pinned"}


def test_a_leftover_completion_marker_never_counts(miniature):
    miniature.run("pinned", "--notemp")
    shutil.rmtree(".snakemake")
    Path("pin").unlink()
    assert miniature.run("pinned") == {"fetch", "pinned"}


def test_callbacks_run_once_around_every_real_run(finished):
    assert (finished.events[0], finished.events[-1]) == ("start", "success")
    finished.run()
    assert finished.events == ["start", "success"]
    finished.run(SENTENCE, "-n")
    assert finished.events == []
    Path("fail").touch()
    finished.run(SENTENCE, "--force", succeeds=False)
    assert finished.events == ["start", "sentence", "failure"]


def test_as_a_module_it_tracks_its_own_rules_only(miniature):
    Path("parent.smk").write_text(MODULE)
    miniature.run(SENTENCE, "notes", "--snakefile", "parent.smk")
    shutil.rmtree(".snakemake")
    miniature.config["words"] = {"a": "z"}
    miniature.run(SENTENCE, "--snakefile", "parent.smk")
    assert miniature.events == ["start", "a", "sentence", "success"]
    assert list_outputs() == {"notes.txt", "sentence.txt", "words/a/word.txt"}


def test_outputs_of_version_0_1_0_are_deleted_once_and_similar_files_of_the_user_are_not(miniature):
    shutil.unpack_archive(DATA_DIRECTORY / "released/0.1.0/results.zip", "results")
    shutil.rmtree("results/store")
    assert "tables/met_comparisons.csv" in list_outputs()
    legacy = [
        "bundle.zip",
        "faces/judgments/m/s/seed1.parquet",
        "met/scores/m.parquet",
        "faces/images/f/a.png",
    ]
    kept = {"logs/met_scores/m.log", "logs/face_image/f/a.log", "met/scores/copy.parquet"}
    kept |= {"faces/images/f/copy.png", "tables/faces_notes.csv", "figures/faces_agreement.svg"}
    for name in [*legacy, *kept]:
        Path("results", name).parent.mkdir(parents=True, exist_ok=True)
        Path("results", name).touch()
    miniature.run("settings")
    assert list_outputs() == kept | {"settings.txt"}
    Path("results/bundle.zip").touch()
    Path("results/report.html").touch()
    miniature.run("settings")
    assert list_outputs() == kept | {"settings.txt", "bundle.zip", "report.html"}


@pytest.mark.parametrize(
    ("target", "source"), [(SENTENCE, SENTENCE), (SENTENCE, "link.txt"), ("archive", "results/archive/a.csv")]
)
def test_a_job_that_would_overwrite_a_source_file_is_refused(miniature, capfd, target, source):
    Path("results/archive").mkdir(parents=True)
    Path("link.txt").symlink_to(SENTENCE)
    Path(source).write_text("mine")
    miniature.config["study"] = {"faces": {"source": "judgments", "judgments": source}}
    assert miniature.run(target, succeeds=False) == set()
    assert "Move it out of results_dir" in "".join(capfd.readouterr())
    assert Path(source).read_text() == "mine"


def test_an_edited_outdated_output_is_kept_with_a_warning(finished, capfd):
    Path("results/words/a/word.txt").write_text("mine")
    del finished.config["words"]["a"]
    finished.run()
    assert "modified after their job wrote them: results/words/a/word.txt" in "".join(capfd.readouterr())
    assert Path("results/words/a/word.txt").read_text() == "mine"


@pytest.mark.parametrize("other_file", ["store/format.json", "logs/judge/m/0.log", "logs/paired_shifts.log"])
def test_a_users_report_and_judgments_are_not_legacy_outputs(tmp_path, other_file):
    for name in ("report.html", "faces/judgments.parquet", other_file):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert find_legacy_outputs(tmp_path) == []
    (tmp_path / "logs").mkdir(exist_ok=True)
    (tmp_path / "logs/report.log").touch()
    assert find_legacy_outputs(tmp_path) == ["report.html"]


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
def test_released_tables_without_logs_are_legacy_outputs(tmp_path, version):
    shutil.unpack_archive(DATA_DIRECTORY / f"released/{version}/results.zip", tmp_path)
    assert find_legacy_outputs(tmp_path) == sorted(
        f"tables/{path.name}" for path in tmp_path.glob("tables/*")
    )


@pytest.mark.parametrize(
    ("exists_at_start", "is_pending", "expected"),
    [(True, False, False), (True, True, True), (False, False, True)],
)
def test_an_input_counts_with_its_content_at_the_start_of_the_job(
    make_study, tmp_path, exists_at_start, is_pending, expected
):
    study, input_path = make_study(), tmp_path / "input.txt"
    tracker = OutputTracker(WorkflowContext(study), study.results, tmp_path / "cache")
    spec = JobSpec(("output.txt",), {"input.txt": input_path}, "fingerprint")
    if exists_at_start:
        input_path.write_text("old")
    tracker.record_start(spec, {input_path} if is_pending else set())
    input_path.write_text("edited")
    (study.results / "output.txt").touch()
    tracker.record_finish(spec)
    assert tracker.is_up_to_date(spec) == expected
