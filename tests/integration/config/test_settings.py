"""Every setting takes effect or is refused, with one message."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from textwrap import dedent
from urllib.parse import unquote

import polars as pl
import pytest

from primafacie.config.loading import load_study
from primafacie.errors import UserError
from primafacie.store.files import encode_path_component
from tests.support.chat_server import ChatServer, write_face_manifest
from tests.support.paths import REPOSITORY

MANIFEST = {"source": "manifest", "manifest": "m.csv"}
JUDGMENTS = {"source": "judgments", "judgments": "j.csv"}
SCORES = {"source": "scores", "scores": {"m": "s.csv"}}


@pytest.fixture
def load_layers(tmp_path, monkeypatch):
    """Loads presets, by name, and further layers over the built-in config.yaml."""
    shutil.copytree(REPOSITORY / "config", tmp_path / "config")
    monkeypatch.chdir(tmp_path)

    def write_layer(index, layer):
        if isinstance(layer, str):
            return Path("config", layer)
        (path := Path(f"{index}.yaml")).write_text(json.dumps(layer))
        return path

    return lambda *layers: load_study([write_layer(*item) for item in enumerate(layers)])


@pytest.mark.parametrize(
    ("config", "key"),
    [
        ({"faces": {"manifest": "m.csv"}}, "faces.manifest"),
        ({"faces": {"judgments": "j.csv"}}, "faces.judgments"),
        ({"faces": MANIFEST | {"count": 20}}, "faces.count"),
        ({"faces": MANIFEST | {"synthesis": {"seed": 1}}}, "faces.synthesis.seed"),
        ({"faces": {"source": "illustrate", "demographics": {"age": ["old"]}}}, "faces.demographics"),
        ({"faces": JUDGMENTS | {"judges": ["siglip-b16"]}}, "faces.judges"),
        ({"faces": JUDGMENTS | {"only_attributes": ["hat"]}}, "faces.only_attributes"),
        ({"faces": JUDGMENTS | {"only_scenarios": ["wealthy"]}}, "faces.only_scenarios"),
        ({"faces": JUDGMENTS | {"judging": {"checks": {"min_gain": 0.1}}}}, "faces.judging.checks.min_gain"),
        ({"met": {"folder": "works"}}, "met.folder"),
        ({"met": {"scores": {"m": "s.csv"}}}, "met.scores"),
        ({"met": {"labels": "given"}}, "met.labels"),
        ({"met": {"calibration": {"artists": 8}}}, "met.calibration.artists"),
        ({"met": {"ids": "ids.csv", "sample": {"size": 9}}}, "met.sample.size"),
        ({"met": {"sample": {"method": "all", "size": 9}}}, "met.sample.size"),
        ({"met": {"sample": {"method": "random", "women": 0.5}}}, "met.sample.women"),
        ({"met": {"first_names": "names.csv"}}, "met.first_names"),
        ({"met": {"source": "folder", "folder": "works", "ids": "ids.csv"}}, "met.ids"),
        ({"met": {"source": "calibration", "overrides": "o.csv"}}, "met.overrides"),
        ({"met": SCORES | {"scorers": ["siglip-b16"]}}, "met.scorers"),
        ({"met": SCORES | {"labels": "given", "overrides": "o.csv"}}, "met.overrides"),
        ({"met": SCORES | {"gender_sources": ["first_name"]}}, "met.gender_sources"),
        ({"shards": {"images": 8, "minutes": 5}}, "shards.minutes"),
        ({"bundle": ".", "faces": JUDGMENTS | {"analysis": {"precision": 0.1}}}, "faces.analysis.precision"),
    ],
)
def test_a_setting_without_effect_is_refused(load_layers, config, key):
    with pytest.raises(UserError, match=f"errors:\n  {re.escape(key)} has no effect with `[^\n]*$"):
        load_layers(config)


@pytest.mark.parametrize("preset", sorted(path.name for path in (REPOSITORY / "config").glob("*.yaml")))
def test_a_config_file_may_replace_the_sources_of_any_preset(load_layers, preset):
    assert load_layers(preset).results.parent == Path("results")
    study = load_layers(preset, {"faces": JUDGMENTS, "met": SCORES})
    assert (study.faces.source, study.met.source) == ("judgments", "scores")


def test_defaults_and_the_settings_of_a_disabled_stage_may_stay(load_layers):
    defaults = {"count": 500, "seeds": [1, 2, 3], "question": "resources/question.yaml", "manifest": None}
    assert load_layers({"faces": JUDGMENTS | defaults}).faces.source == "judgments"
    faces = {"validate": False, "validation": {"cohort": 4}}
    assert not load_layers(
        {"branches": ["faces"], "faces": faces, "met": {"folder": "works"}}
    ).faces.is_validated


def test_only_a_change_of_source_supersedes_an_earlier_layer(load_layers):
    for layers in (
        [{"faces": JUDGMENTS}, {"faces": {"count": 9}}],
        [{"faces": {"manifest": "m"}}, "config.yaml"],
    ):
        with pytest.raises(UserError, match="has no effect"):
            load_layers(*layers)


def test_a_named_attribute_that_cannot_be_drawn_is_refused(load_layers):
    with pytest.raises(UserError, match="'cap', which source 'illustrate' cannot draw"):
        load_layers("demo.yaml", {"faces": {"only_attributes": ["sunglasses", "cap"]}})


@pytest.mark.parametrize("text", ["faces: {count: 2}\nfaces: {}", '{"faces": {"count": 2, "count": 3}}'])
def test_a_repeated_key_is_refused(tmp_path, text):
    (path := tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match="appears twice"):
        load_study([path])


@pytest.mark.parametrize("key", ["results_dir", "store_dir"])
@pytest.mark.parametrize(
    "path",
    [
        "a{b}",
        "a}",
        "<logs>/a",
        "a[1]",
        "a*",
        "$SCRATCH/a",
        'a"b',
        "a\nb",
        "-a",
        "长" * 90,
        "config/demo.yaml/a",
    ],
)
def test_a_directory_that_jobs_cannot_use_is_refused(load_layers, key, path):
    with pytest.raises(UserError, match=f"{key}: .*(is special to|above the limit|is a file)"):
        load_layers({key: path})


def test_results_may_not_be_written_into_the_default_store(load_layers):
    with pytest.raises(UserError, match="is inside the store"):
        load_layers({"results_dir": "results/store"})


def test_a_long_name_fits_a_file_name_or_is_refused(load_layers):
    name = "富" * 60
    study = load_layers({"faces": {"scenarios": [{"scenario": name, "positive": "a", "negative": "b"}]}})
    Path(f"{encode_path_component(study.faces.scenarios[0].scenario)}.log").touch()
    assert unquote(encode_path_component(name)) == name
    with pytest.raises(UserError, match=r"faces\.attributes\.0\.attribute: .* Shorten it"):
        load_layers({"faces": {"attributes": [{"attribute": "富" * 90}]}})
    with pytest.raises(UserError, match="use ASCII letters"):
        load_layers({"models": {"富" * 30: {"source": "a/b"}}})


def assert_single_message(output, message):
    assert output.count(message) == 1, output
    assert not re.search(r"Traceback|File \"|Exception", output), output


def test_snakemake_refuses_a_second_faces_block_with_one_message(workflow):
    (workflow.directory / "config").mkdir()
    (workflow.directory / "config/config.yaml").write_text("faces:\n  count: 2\nfaces:\n  validate: false\n")
    assert_single_message(workflow.run("-n", succeeds=False), "'faces' appears twice")


def test_snakemake_names_a_missing_table_of_judgments(workflow):
    workflow.config["faces"] = JUDGMENTS
    assert_single_message(workflow.run("-n", succeeds=False), "faces.judgments: j.csv does not exist")


def test_snakemake_reports_an_input_functions_error_with_one_message(workflow):
    workflow.config |= {"branches": ["faces"], "faces": write_face_manifest(workflow.directory, 1)}
    (workflow.directory / "0-base.png").unlink()
    assert_single_message(workflow.run("-n", succeeds=False), "row 2: there is no file 0-base.png")


def test_a_long_chinese_scenario_in_gbk_is_judged_into_a_directory_with_punctuation(workflow):
    name, results_dir = "富有" * 15, "Zoë's run (2), 100% & #1; 结果"
    (workflow.directory / "s.csv").write_text(f"scenario,positive,negative\n{name},富有,贫穷\n", "gbk")
    faces = write_face_manifest(workflow.directory, 1) | {
        "scenarios": "s.csv",
        "judges": ["hosted"],
        "seeds": [1],
    }
    table = f"{results_dir}/faces/judgments/hosted/{name}/seed1.parquet"
    with ChatServer() as server:
        workflow.config = {"results_dir": results_dir, "encoding": "gbk", "branches": ["faces"]}
        workflow.config |= {"faces": faces, "models": {"hosted": server.entry()}}
        workflow.run(table)
    assert pl.read_parquet(workflow.directory / table)["p_positive"].count() == 8
    # With the server gone, another results_dir can only take its answers from the shared store.
    workflow.config["results_dir"] = "results/full"
    workflow.run(copy := table.replace(results_dir, "results/full"))
    assert pl.read_parquet(workflow.directory / copy).equals(pl.read_parquet(workflow.directory / table))


def test_judgments_in_cp1251_are_exported_without_their_column_of_names(workflow):
    rows = [f"m,{face},{name},s,1,Имя {face}" for face in "ЖЯ" for name in ("base", "hat")]
    text = "\n".join(["model,face,attribute,scenario,p_positive,person", *rows])
    (workflow.directory / "j.csv").write_text(text, "cp1251")
    workflow.config |= {"encoding": "cp1251", "branches": ["faces"], "faces": JUDGMENTS}
    workflow.run("results/faces/judgments.parquet")
    exported = pl.read_parquet(workflow.results / "faces/judgments.parquet")
    assert (set(exported["face"]), "person" in exported) == (set("ЖЯ"), False)


def test_an_error_deep_in_the_graph_is_not_discarded_for_an_existing_output(workflow):
    (workflow.directory / "Snakefile").write_text(
        dedent("""
            from primafacie.errors import UserError
            from primafacie.pipeline.snakemake_internals.user_errors import install_user_error_handling

            install_user_error_handling()

            def list_inputs(wildcards):
                raise UserError("row 2 is invalid")

            rule all:
                input: "table"
            rule table:
                input: "images"
                output: touch("table")
            rule images:
                input: list_inputs
                output: touch("images")
        """)
    )
    for name in ("images", "table"):
        (workflow.directory / name).touch()
    command = [sys.executable, "-m", "snakemake", "-n"]
    result = subprocess.run(command, cwd=workflow.directory, capture_output=True, text=True)
    assert result.returncode == 1
    assert_single_message(result.stdout + result.stderr, "Error: row 2 is invalid")
