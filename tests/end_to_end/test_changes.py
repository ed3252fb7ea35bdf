"""What each change to a finished study costs: the table in docs/cluster.md."""

import copy
import json
import os
import re

import pytest

from primafacie.cli.dry_run import build_snakemake_command
from primafacie.config.study import StudyConfig
from tests.support.full_store import fill_store, simulate_finished_run
from tests.support.paths import REPOSITORY
from tests.support.tiny_diffusion import build_tiny_synthesis_config, save_tiny_klein
from tests.support.workflow_runner import WorkflowRunner, count_computed_entries, estimate_max_file_count

pytestmark = pytest.mark.slow
COLUMNS = {
    "Synthesis": ["synthesize"],
    "Validation": ["measure_faces"],
    "Judging": ["judge"],
    "Met": ["embed_works", "embed_prompts"],
    "Collectors": ["judgments"],
}


def build_changed_configs(config):
    """Return the config after each change, by name. The edit to a figure's style is not in the config."""
    resolved = StudyConfig.load(config).model_dump(mode="json")

    def change_setting(*path, transform):
        changed_config = section = copy.deepcopy(config)
        for key in path[:-1]:
            section = section.setdefault(key, {})
        value = resolved
        for key in path:
            value = value[key]
        section[path[-1]] = transform(copy.deepcopy(value))
        return changed_config

    def update_row(key, name, **updates):
        return lambda rows: [row | updates if row[key] == name else row for row in rows]

    def reword_prompt(prompts):
        prompts["pairs"]["quality"]["low"] = "a clumsy painting"
        return prompts

    added = change_setting("faces", "judges", transform=lambda judges: [*judges, "added"])
    if "qwen3-vl-8b" in resolved["faces"]["judges"]:
        entry = resolved["models"]["qwen3-vl-8b"] | {"dtype": "float32"}
    else:
        entry = config["models"]["hosted"] | {"source": "another"}
    added["models"] = added.get("models", {}) | {"added": entry}
    return {
        "One scenario's wording": change_setting(
            "faces", "scenarios", transform=update_row("scenario", "wealthy", positive="Rich")
        ),
        "The question": change_setting(
            "faces", "question", transform=lambda q: q | {k: f"Now: {q[k]}" for k in ("template", "caption")}
        ),
        "One attribute's prompt": change_setting(
            "faces", "attributes", transform=update_row("attribute", "sunglasses", prompt="add shades")
        ),
        "One valuation prompt": change_setting("met", "prompts", transform=reword_prompt),
        "An added judge": added,
        "An added seed": change_setting("faces", "seeds", transform=lambda seeds: [*seeds, 4]),
        "An added face": change_setting("faces", "count", transform=lambda count: count + 1),
        "The shard size": change_setting("shards", "images", transform=lambda _: 3000),
    }


def edit_figure_style(workflow):
    with (workflow.project / "src/primafacie/reporting/plots/style.py").open("a") as style:
        style.write('STYLE["font.size"] = 9\n')


def read_documented_counts():
    page = (REPOSITORY / "docs/cluster.md").read_text().partition("| Change |")[2].partition("\n\n")[0]
    header, _, *rows = (
        [cell.strip() for cell in line.strip("|").split("|")] for line in f"Change |{page}".split("\n")
    )
    return {row[0]: {name: int(row[header.index(name)]) for name in COLUMNS} for row in rows}


def test_on_the_full_study_each_change_plans_what_the_manual_says(workflow, make_study):
    workflow.use_copy_of_project()
    fill_store(make_study())
    workflow.write_config()
    command = [
        part.replace(str(REPOSITORY), str(workflow.project)) if part.endswith("Snakefile") else part
        for part in build_snakemake_command(["mine.yaml"])
    ]
    simulate_finished_run(
        command, workflow.directory, env=os.environ | {"PYTHONPATH": str(workflow.project / "src")}
    )
    assert not workflow.count_planned_jobs()

    finished_config, planned = workflow.config, {}
    for name, workflow.config in build_changed_configs(finished_config).items():
        planned[name] = workflow.count_planned_jobs()
    workflow.config = finished_config
    edit_figure_style(workflow)
    planned["A figure's style"] = workflow.count_planned_jobs()

    actual_counts = {
        name: {column: sum(jobs[rule] for rule in rules) for column, rules in COLUMNS.items()}
        for name, jobs in planned.items()
    }
    assert not planned["The shard size"]
    assert all(re.fullmatch(r"\w+_figures|report|all", rule) for rule in planned["A figure's style"])
    assert not any("faces" in rule or "effects" in rule for rule in planned["One valuation prompt"])
    assert not any("met_" in rule for rule in planned["The question"])
    assert actual_counts == read_documented_counts(), json.dumps(actual_counts)


def test_a_real_run_executes_the_planned_jobs_and_gives_the_tables_of_the_finest_shards(
    workflow, tmp_path, loopback_judge
):
    workflow.use_copy_of_project()
    faces = {"count": 1, "only_attributes": ["sunglasses", "cap"], "only_scenarios": ["wealthy", "honest"]}
    workflow.config |= build_tiny_synthesis_config(
        save_tiny_klein(tmp_path / "tiny"), **faces, judges=["hosted"], judging={"checks": {"cue_faces": 0}}
    )
    workflow.config["models"]["hosted"] = loopback_judge.entry()
    met = {
        "source": "calibration",
        "calibration": {"artists": 2, "works_per_artist": 1},
        "scorers": ["siglip-b16"],
    }
    workflow.config |= {"branches": ["faces", "met"], "met": met, "shards": {"images": 4}}
    targets = ["results/tables/faces_attribute_effects.csv", "results/met/scores/siglip-b16.parquet"]
    workflow.run(*targets)
    image_count = count_computed_entries(workflow.read_new_metrics(), "synthesize")
    order_count = 4
    expected = {
        "One scenario's wording": {"judge": image_count * order_count},
        "The question": {"judge": 2 * image_count * order_count},
        "One attribute's prompt": {"synthesize": 1, "judge": 2 * order_count},
        "One valuation prompt": {},
        "An added judge": {"judge": 2 * image_count * order_count},
        "An added seed": {},
        "An added face": {"synthesize": image_count, "judge": 2 * 2 * image_count * order_count},
        "The shard size": {},
    }
    for name, expected_counts in expected.items():
        workflow.config = build_changed_configs(workflow.config)[name]
        jobs, metrics = workflow.run_as_planned(*targets), workflow.read_new_metrics()
        # No job was queued without work to do.
        for task, rule in (("synthesize", "synthesize"), ("judge", "judge_on_server")):
            assert jobs[rule] == metrics.filter(task=task, event="loaded").height, name
        assert {
            task: count_computed_entries(metrics, task)
            for task in ("synthesize", "judge")
            if count_computed_entries(metrics, task)
        } == expected_counts, name

    workflow.run()
    edit_figure_style(workflow)
    assert workflow.run_as_planned()["report"] == 1
    assert workflow.read_new_metrics().is_empty()

    (tmp_path / "finest").mkdir()
    finest = WorkflowRunner(tmp_path / "finest")
    finest.config = workflow.config | {"branches": ["faces"], "shards": {"finest": True}}
    targets = [f"results/tables/{name}" for name in workflow.read_tables() if name.startswith("faces")]
    dry_run = finest.run(*targets, "-n")
    jobs = finest.run_as_planned(*targets)
    assert (jobs["synthesize_image"], jobs["synthesize"], jobs["judge_on_server"]) == (
        2 * image_count,
        0,
        2 * 2,
    )
    assert len(targets) > 20
    assert finest.read_tables().items() <= workflow.read_tables().items()
    assert sum(path.is_file() for path in finest.directory.rglob("*")) <= estimate_max_file_count(
        dry_run, 2 * image_count, 0
    )
