"""From plan to tables, with a simulated judge on a loopback server."""

import pkgutil

import numpy as np
import polars as pl
import pytest

from primafacie.audits.faces.diagnostics.collect import (
    collect_consistency_replies,
    collect_cue_probabilities,
    count_judgments,
)
from primafacie.audits.faces.diagnostics.cue_detection import build_cue_table, build_judge_table
from primafacie.audits.faces.diagnostics.findings import list_findings
from primafacie.audits.faces.diagnostics.reply_consistency import build_consistency_table
from primafacie.audits.faces.diagnostics.response_bias import build_order_table, build_refusal_table
from primafacie.audits.faces.judging import create_schedule, judge_faces
from primafacie.audits.faces.specs.diagnostics import TABLES, build_settings
from primafacie.audits.faces.trials import list_questions
from primafacie.errors import UserError
from primafacie.judging import cache, collect
from primafacie.models.judges.openai import AVAILABILITY_ATTEMPTS
from primafacie.models.judges.reply_parser import ParsedReply, ReplyStatus
from primafacie.store.metrics import read_metrics_log
from primafacie.tables.writer import read_output_table, write_table
from tests.support.chat_server import REFUSAL, ChatServer, apply_temperature
from tests.support.hosted_study import HostedStudy
from tests.support.workflow_runner import count_computed_entries


@pytest.fixture
def hosted(make_study, tmp_path):
    with ChatServer() as server:
        yield HostedStudy(server, make_study, tmp_path)


def test_sampled_replies_are_independent_and_match_the_injected_probability(hosted):
    hosted.configure(30, {"mode": "sampled"})
    assert hosted.run() == 60 * 4 * 3
    assert len({request["seed"] for request in hosted.server.requests}) == 720
    table = hosted.collect_table()
    chose_a = (table["reply"] == "(a)").to_numpy()
    assert chose_a.mean() == pytest.approx(
        apply_temperature({"a": 0.55, "b": 0.45}, 0.2)["a"], abs=3.3 * 0.45 / 720**0.5
    )
    assert np.array_equal(table["p_positive"], chose_a == (table["order"] <= 2).to_numpy())
    assert np.array_equal(table["choice"] == "positive", table["p_positive"])


def test_low_coverage_is_replaced_by_replies_and_never_renormalized(hosted):
    """Face 0 opens with a label, face 1 mostly with "Answer", and face 2 refuses."""
    openings = [{"(": 1.0}, {"(": 0.3, "Answer": 0.7}, {"(": 0.1, "I": 0.9}]
    hosted.server.openings = lambda query: openings[query.colour[0]]
    hosted.server.p_a = lambda query: 0.99
    assert hosted.configure(3).run() == 6 * 4 + 4 * 4 * 3
    labelled, announced, refused = hosted.collect_table().partition_by("face")
    assert labelled["reply"].is_null().all()
    assert announced["reply"].str.ends_with("(a)").all()
    assert np.array_equal(announced["p_positive"], announced["order"] <= 2)
    assert announced["coverage"].max() < 0.02
    assert refused.select("reply", "p_positive", "choice").unique().rows() == [(REFUSAL, None, None)]
    metrics_log = read_metrics_log(hosted.study.store)
    assert (
        count_computed_entries(metrics_log, "judge"),
        count_computed_entries(metrics_log, "follow_up"),
    ) == (24, 48)
    assert metrics_log.filter(event="loaded").height == 1

    # A new seed costs only the replies that low coverage calls for, and sampled mode reuses them all.
    assert hosted.configure(3, faces={"seeds": [1, 2, 3, 4]}).run() == 4 * 4
    assert hosted.configure(3, {"mode": "sampled"}).run() == 2 * 4 * 3


def test_a_shard_is_unfinished_until_its_replies_are_stored(hosted):
    hosted.server.openings = lambda query: {"Answer": 1.0}
    hosted.configure(2, entry={"concurrency": 1})
    hosted.server.faults += [None] * (16 + 12) + [lambda: (500, {}, {})] * 2
    with pytest.raises(UserError, match="failed 2 times"):
        hosted.run()
    assert hosted.list_unfinished_shards() == [0]
    with pytest.raises(UserError, match="missing 36 replies"):
        hosted.collect_table()
    assert hosted.run() == 36
    assert hosted.collect_table()["p_positive"].is_not_null().all()


def test_a_failure_is_never_stored_and_finished_entries_are_kept(hosted):
    hosted.configure(2, entry={"concurrency": 1})
    hosted.server.faults += [None] * 10 + [lambda: (200, {}, {"choices": []})] * 2
    with pytest.raises(UserError):
        hosted.run()
    stored = cache.get_answer_table(hosted.context).read()
    assert (stored["p_a"] + stored["p_b"]).to_list() == pytest.approx([1] * 10)
    assert hosted.run() == 6


@pytest.mark.parametrize(("logprobs", "probe_count"), [("auto", 2 * AVAILABILITY_ATTEMPTS), (False, 0)])
def test_without_logprobs_replies_are_sampled(hosted, logprobs, probe_count):
    hosted.server.logprobs = False
    assert hosted.configure(2, entry={"logprobs": logprobs}).run() == probe_count + 16 * 3
    table = hosted.collect_table()
    assert (set(table["p_positive"]), set(table["coverage"]), table["reply"].null_count()) == ({0, 1}, {1}, 0)


def test_a_parser_change_costs_no_model_time(hosted, monkeypatch):
    hosted.configure(2, {"mode": "sampled"}).run()
    monkeypatch.setattr(collect, "parse_reply", lambda *_: ParsedReply(ReplyStatus.UNPARSED))
    assert hosted.run() == 0
    assert hosted.collect_table()["p_positive"].is_null().all()


def test_the_finest_sampled_job_is_one_scenario_and_seed(hosted):
    scenarios = {"only_scenarios": ["wealthy", "friendly"]}
    hosted.configure(2, {"mode": "sampled"}, faces=scenarios, shards={"finest": True})
    assert hosted.list_unfinished_shards() == list(range(6))
    judge_faces(hosted.study, "hosted", 4, hosted.images)
    stored = cache.get_reply_table(hosted.context).read()
    assert (stored.height, set(stored["seed"])) == (16, {"2"})
    questions = list_questions(hosted.study, "hosted", hosted.study.faces.used_scenarios[1:])
    assert set(stored["question"]) == {question.key for question in questions}
    assert hosted.list_unfinished_shards() == [0, 1, 2, 3, 5]
    assert hosted.run() == 5 * 16


@pytest.mark.parametrize("size", [1, 2])
def test_rotation_asks_a_base_and_its_edits_the_same_orders_and_no_others(hosted, size):
    assert hosted.configure(8, {"orders_per_face": size}).run() == 16 * size
    rotated = hosted.collect_table()
    orders = rotated.filter(seed=1).group_by("face", "attribute").agg(pl.col("order").sort())
    assert set(orders["order"].list.len()) == {size}
    assert orders.select("face", "order").unique().height == 8
    assert hosted.configure(8).run() == 16 * (4 - size)
    keys = ["face", "attribute", "order", "seed"]
    assert hosted.collect_table().join(rotated, on=keys, how="semi").sort(keys).equals(rotated.sort(keys))


def test_keys_cover_the_server_but_not_its_concurrency(hosted):
    assert hosted.configure().run() == 16
    assert hosted.configure(entry={"concurrency": 2}, judging={"max_tokens": 8}).run() == 0
    assert hosted.configure(judging={"temperature": 0.5}).run() == 16
    moved = {"url": hosted.server.entry()["url"] + "/other"}
    assert hosted.configure(entry=moved).run() == 16
    assert hosted.configure(entry={"revision": "june"}).run() == 16
    assert hosted.configure(entry={"revision": "june"} | moved).run() == 0


@pytest.mark.parametrize(
    ("face_count", "opening", "settings", "verdict"),
    [
        (1, "(", {}, "not checked"),
        (6, "I", {"judging": {"checks": {}}}, "uninformative"),
        (
            6,
            "(",
            {"judging": {"checks": {}, "orders_per_face": 1}, "entry": {"logprobs": False}},
            "uninformative",
        ),
    ],
)
def test_a_judge_with_insufficient_data_still_gets_findings_and_figures(
    hosted, face_count, opening, settings, verdict
):
    hosted.server.openings = lambda query: {opening: 1.0}
    hosted.configure(face_count, faces={"seeds": [1]}, **settings).run()
    study, images, path = hosted.study, hosted.images, hosted.directory / "table"
    hosted.collect_table().write_parquet(path)
    probabilities, counts = (
        collect_cue_probabilities(study, images),
        count_judgments({("hosted", "wealthy"): [path]}, images),
    )
    tables = {
        "faces_judge_cues": (cues := build_cue_table(build_settings(study), probabilities)),
        "faces_judges": build_judge_table(build_settings(study), probabilities, cues),
        "faces_judge_orders": build_order_table(build_settings(study), counts),
        "faces_judge_audit": build_consistency_table(
            build_settings(study), collect_consistency_replies(study, images)
        ),
        "faces_refusals": build_refusal_table(build_settings(study), counts),
    }
    for name, table in tables.items():
        write_table(table, path)
        tables[name] = read_output_table(path)
    assert list_findings(study, tables)[0].verdict == verdict
    assert tables["faces_refusals"]["rate"][0] == (opening == "I")
    for table_spec in TABLES:
        for figure_spec in table_spec.figures:
            assert pkgutil.resolve_name(figure_spec.draw)(tables[table_spec.name]).axes


def test_checks_are_a_small_part_of_the_full_study_and_stay_in_its_shards(make_study):
    study = make_study()
    edits = [row.attribute for row in study.faces.attributes if row.judged]
    images = (
        pl.DataFrame({"face": [f"face{n:04}" for n in range(500)]})
        .join(pl.DataFrame({"attribute": ["base", *edits]}), how="cross")
        .with_columns(
            reference=pl.when(pl.col("attribute") != "base").then(pl.lit("base")),
            judged=True,
            pixels=pl.lit(None, pl.String),
        )
    )
    schedule = create_schedule(study, study.faces.judges[0], images)
    requests = schedule.plan.requests
    judgment_count = sum(len(request.rows) for request in requests if request.task == "judge")
    checks = [request for request in requests if request.task == "check"]
    assert sum(len(check.rows) for check in checks if not check.needs_replies) == len(edits) * 24 * 2 * 4
    assert sum(len(check.rows) * len(check.seeds) for check in checks) < 0.01 * judgment_count
    assert set(schedule.get_job_ids(None)) <= set(schedule.get_job_ids(study.faces.scenarios[0].scenario))
