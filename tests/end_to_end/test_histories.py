"""Whatever happened to a study before, a run gives the results of a fresh run and repeats no model work."""

import copy
import json
import os
import random
import shutil
from contextlib import chdir

import pytest

from primafacie.cli.prune import plan_pruning
from primafacie.config.study import StudyConfig
from primafacie.pipeline.study_records import STUDY_ID_FILE
from tests.support.chat_server import ChatServer
from tests.support.tiny_study import SCENARIOS, configure_tiny_study
from tests.support.workflow_runner import WorkflowRunner

pytestmark = pytest.mark.slow
# Each step is a few random operations, a run, and a fresh run to compare it with.
STEP_COUNT = int(os.environ.get("PRIMAFACIE_HISTORY_STEPS", "5"))
SEED = int(os.environ.get("PRIMAFACIE_HISTORY_SEED", "0"))
BRANCH_TARGETS = {"faces": "tables/faces_attribute_effects.csv", "met": "tables/met_works.csv"}


@pytest.fixture
def server():
    with ChatServer() as server:
        yield server


def read_outputs(workflow):
    root = workflow.directory / workflow.config["results_dir"]
    files = {path.relative_to(root): path for path in root.rglob("*") if path.is_file()}
    return {
        name.as_posix(): path.read_bytes()
        for name, path in files.items()
        if name.parts[0] not in ("logs", STUDY_ID_FILE)
    }


def run_tables(workflow, server):
    """Build one table of each branch, and return the requests that the judges received."""
    server.requests.clear()
    workflow.run(
        *(f"{workflow.config['results_dir']}/{BRANCH_TARGETS[b]}" for b in workflow.config["branches"])
    )
    return [json.dumps(request | {"time": None}, sort_keys=True) for request in server.requests]


def run_fresh(workflow, server):
    """Run the same config with no results, store or metadata, and return its outputs and requests."""
    fresh = WorkflowRunner(workflow.directory / "fresh")
    fresh.directory.mkdir()
    fresh.config = workflow.config | {"results_dir": "results/study"}
    requests, outputs = run_tables(fresh, server), read_outputs(fresh)
    shutil.rmtree(fresh.directory)
    return outputs, set(requests)


class History:
    """The operations of a user, and an independent account of what the store must still hold."""

    def __init__(self, workflow, server, rng):
        self.workflow, self.server, self.rng = workflow, server, rng
        self.config = workflow.config = configure_tiny_study(workflow.directory, server, face_count=7)
        self.faces = self.config["faces"]
        self.manifest_rows = self.faces["manifest"].read_text().splitlines()
        self.requests_by_study, self.stored_requests = {}, set()
        self.backups, self.fresh_runs = [], {}

    @property
    def results(self):
        return self.workflow.directory / self.config["results_dir"]

    def choose_other(self, current, options):
        return self.rng.choice([option for option in options if option != current])

    def swap_words(self):
        scenario = self.rng.choice(self.faces["scenarios"])
        scenario["positive"], scenario["negative"] = scenario["negative"], scenario["positive"]

    def change_scenarios(self):
        options = [SCENARIOS, SCENARIOS[:1], [SCENARIOS[1] | {"positive": "Warm"}]]
        self.faces["scenarios"] = copy.deepcopy(self.choose_other(self.faces["scenarios"], options))

    def change_judges(self):
        options = [["first"], ["second"], ["first", "second"], ["second", "first"]]
        self.faces["judges"] = self.choose_other(self.faces["judges"], options)

    def change_seeds(self):
        self.faces["seeds"] = self.choose_other(self.faces["seeds"], [[1], [1, 2], [3]])

    def drop_face(self):
        dropped_prefix = f"face{self.rng.randrange(7):03},"
        self.faces["manifest"].write_text(
            "\n".join(r for r in self.manifest_rows if not r.startswith(dropped_prefix))
        )

    def change_statistics(self):
        self.config["statistics"]["seed"] = self.rng.randrange(1, 1000)

    def toggle_met(self):
        self.config["branches"] = self.choose_other(self.config["branches"], [["faces"], ["faces", "met"]])

    def copy_results(self):
        source, self.config["results_dir"] = self.results, f"results/copy{self.rng.getrandbits(32)}"
        shutil.copytree(source, self.results, copy_function=self.rng.choice([shutil.copy, shutil.copy2]))

    def restore_backup(self):
        ignore = shutil.ignore_patterns(STUDY_ID_FILE)
        shutil.copytree(self.rng.choice(self.backups), self.results, dirs_exist_ok=True, ignore=ignore)

    def delete_metadata(self):
        shutil.rmtree(self.workflow.directory / ".snakemake", ignore_errors=True)

    def prune(self):
        with chdir(self.workflow.directory):
            plan_pruning(StudyConfig.load(self.config)).delete()
        self.stored_requests = set().union(*self.requests_by_study.values())

    def run_and_verify(self, description):
        requests = run_tables(self.workflow, self.server)
        assert len(requests) == len(set(requests)), description
        assert self.stored_requests.isdisjoint(requests), description
        state = repr(self.config | {"results_dir": None}), self.faces["manifest"].read_text()
        if not self.fresh_runs:
            self.fresh_runs[state] = read_outputs(self.workflow), set(requests)
        elif state not in self.fresh_runs:
            self.fresh_runs[state] = run_fresh(self.workflow, self.server)
        (expected, required_requests), actual = self.fresh_runs[state], read_outputs(self.workflow)
        assert required_requests
        assert sorted(actual) == sorted(expected), description
        assert [name for name in expected if actual[name] != expected[name]] == [], description
        self.requests_by_study[self.config["results_dir"]] = required_requests
        self.stored_requests |= required_requests
        self.backups.append(
            shutil.copytree(self.results, self.workflow.directory / f"backup{len(self.backups)}")
        )


def draw_without_replacement(rng, items):
    """Yield `items` in random order, again and again, so that a short history has every one of them."""
    while True:
        yield from rng.sample(items, len(items))


def test_any_history_gives_the_results_of_a_fresh_run_and_repeats_no_recorded_work(workflow, server):
    rng = random.Random(SEED)
    history = History(workflow, server, rng)
    edit_names = ["swap_words", "change_scenarios", "change_judges", "change_seeds", "drop_face"]
    edits = draw_without_replacement(rng, [*edit_names, "change_statistics", "toggle_met"])
    file_operations = draw_without_replacement(
        rng, ["copy_results", "restore_backup", "delete_metadata", "prune"]
    )
    history.run_and_verify("the first run")
    for step in range(STEP_COUNT):
        operations = [next(edits) for _ in range(rng.randint(1, 2))] + [
            next(file_operations),
            next(file_operations),
        ]
        rng.shuffle(operations)
        for operation in operations:
            getattr(history, operation)()
        history.run_and_verify(f"seed {SEED}, step {step}: {operations}")


def test_a_copy_with_a_smaller_config_has_no_earlier_output_and_keeps_the_files_of_the_user(workflow, server):
    config = workflow.config = configure_tiny_study(workflow.directory, server)
    images = [f"faces/images/face00{index}/base.png" for index in range(2)]
    workflow.run("all", "bundle", *(f"results/study/{name}" for name in images))
    config["results_dir"] = "results/v2"
    results = shutil.copytree(workflow.directory / "results/study", workflow.directory / "results/v2")
    user_files = ["notes.txt", "tables/met_notes.csv", "faces/judgments/second/notes.txt"]
    for name in user_files:
        (results / name).write_text("mine")
    assert not workflow.count_planned_jobs("all", "bundle")

    before = read_outputs(workflow)
    config["branches"], config["faces"]["judges"] = ["faces"], ["first"]
    del config["faces"]["scenarios"][1]
    manifest = config["faces"]["manifest"]
    manifest.write_text("\n".join(row for row in manifest.read_text().splitlines() if "face000" not in row))
    assert "A run would delete" in workflow.run("-n")
    assert read_outputs(workflow) == before
    assert run_tables(workflow, server) == []

    actual, (expected, _) = read_outputs(workflow), run_fresh(workflow, server)
    names = {name for name in actual if not name.startswith(".fingerprints")}
    assert names - expected.keys() == {*user_files, images[1]}
    assert expected.items() <= actual.items()
    assert not (results / "met").exists()
