"""Hosted judges from request to table: what is tested before it is trusted, and what is stored."""

import json

import polars as pl
import pytest
from scipy.special import expit

from primafacie.audits.faces.diagnostics.collect import count_judgments
from primafacie.audits.faces.diagnostics.reply_consistency import add_reply_consistency
from primafacie.audits.faces.diagnostics.response_bias import build_refusal_table
from primafacie.audits.faces.specs.diagnostics import build_settings
from primafacie.config.credentials import remove_secrets
from primafacie.errors import UserError
from primafacie.hashing import digest
from primafacie.judging.cache import get_answer_table, get_reply_table
from primafacie.judging.migration import migrate_tables_with_secrets
from tests.support.chat_server import REFUSAL, ChatServer, apply_temperature, build_completion
from tests.support.hosted_study import HostedStudy

SECRET = "s3cr3t-0123456789"
UNTESTED = {"logprobs": "auto", "logprob_test_replies": 0}
TESTED = {"logprobs": "auto", "logprob_test_replies": 128}


@pytest.fixture
def hosted(make_study, tmp_path):
    with ChatServer() as server:
        server.p_a = get_injected_p_a
        yield HostedStudy(server, make_study, tmp_path)


def get_injected_p_a(query):
    """At temperature 0.2, "Wealthy" has probability 0.45 on a base and 0.55 on an edit."""
    p_positive = 0.55 if query.colour[1] else 0.45
    p_a = p_positive if query.a == "Wealthy" else 1 - p_positive
    return apply_temperature({"a": p_a, "b": 1 - p_a}, 5)["a"]


def compute_shift(hosted):
    means = dict(hosted.collect_table().group_by("attribute").agg(pl.col("p_positive").mean()).rows())
    return means["sunglasses"] - means["base"]


def convert_to_one_hot(probabilities, _temperature=0):
    return {token: float(token == max(probabilities, key=probabilities.get)) for token in probabilities}


REPORTERS = {
    "raw": (lambda p, t: p, "greedy"),
    "processed": (lambda p, t: apply_temperature(p, t) if t else convert_to_one_hot(p), "processed"),
    "processed at a minimum temperature": (lambda p, t: apply_temperature(p, max(t, 0.01)), "processed"),
    "one-hot at temperature 0 only": (lambda p, t: p if t else convert_to_one_hot(p), "raw"),
}


@pytest.mark.parametrize("reporter", REPORTERS)
def test_the_injected_shift_is_recovered_exactly(hosted, reporter):
    hosted.server.report_probabilities, expected_mode = REPORTERS[reporter]
    hosted.configure(2, entry=TESTED).run()
    assert compute_shift(hosted) == pytest.approx(0.10)
    assert set(get_answer_table(hosted.context).read()["logprob_mode"]) == {expected_mode}


@pytest.mark.parametrize(
    "reporter", [convert_to_one_hot, lambda p, t: apply_temperature(p, 0.05)], ids=["one-hot", "sharpened"]
)
def test_logprobs_that_contradict_the_replies_are_not_used(hosted, reporter):
    hosted.server.report_probabilities = reporter
    with pytest.raises(UserError, match="do not describe its sampled replies"):
        hosted.configure(2, entry=TESTED | {"logprobs": True}).run()
    hosted.configure(12, entry=TESTED).run()
    assert hosted.collect_table()["reply"].null_count() == 0
    assert compute_shift(hosted) == pytest.approx(0.10, abs=3.3 * (0.5 / (12 * 4 * 3)) ** 0.5)


def test_untested_one_hot_answers_are_refused_until_discarded(hosted):
    hosted.server.report_probabilities = convert_to_one_hot
    hosted.configure(2, entry=UNTESTED).run()
    with pytest.raises(UserError, match="primafacie discard hosted"):
        hosted.configure(2, entry=TESTED).collect_table()


def test_untested_answers_are_refused_once_the_test_shows_that_they_were_misread(hosted):
    hosted.server.report_probabilities = lambda p, t: apply_temperature(p, max(t, 0.1))
    hosted.configure(1, entry=UNTESTED).run()
    with pytest.raises(UserError, match="primafacie discard hosted"):
        hosted.configure(2, entry=TESTED).run()


def test_untested_one_hot_answers_are_kept_if_replies_confirm_them(hosted):
    hosted.server.p_a = lambda query: float((query.a == "Wealthy") == bool(query.colour[1]))
    hosted.configure(2, entry=UNTESTED).run()
    hosted.configure(2, {"mode": "sampled"}, entry=UNTESTED).run()
    assert hosted.configure(2, entry=TESTED).run() == 0
    assert compute_shift(hosted) == 1


def test_missing_logprobs_are_not_stored_once_the_server_has_given_some(hosted):
    hosted.configure(1, entry={"logprobs": "auto"}).run()
    hosted.server.logprobs = False
    with pytest.raises(UserError, match="no log-probabilities"):
        hosted.configure(2, entry={"logprobs": "auto"}).run()
    hosted.server.logprobs = True
    hosted.run()
    assert compute_shift(hosted) == pytest.approx(0.10)


def test_transiently_missing_logprobs_are_not_stored(hosted):
    hosted.server.faults += [lambda: (200, {}, build_completion("(a)"))] * 40
    hosted.configure(2, entry=TESTED).run()
    assert compute_shift(hosted) == pytest.approx(0.10)


def test_a_model_without_temperature_is_sampled_and_its_results_say_so(hosted):
    hosted.server.reject = lambda body: (
        "temperature" in body and "`temperature` is deprecated for this model."
    )
    with pytest.raises(UserError, match="temperature: null"):
        hosted.configure(1).run()
    entry = {"options": {"temperature": None}}
    assert hosted.configure(1, entry=entry).run() == 2 * 4 * 3
    assert set(hosted.collect_table()["reply_status"]) == {"answered"}
    assert hosted.study.get_caveats("faces") == ["SERVER'S DEFAULT TEMPERATURE: hosted"]
    assert hosted.configure(1, {"temperature": 0.7}, entry=entry).run() == 0


def count_missing_answers(hosted):
    hosted.collect_table().write_parquet(path := hosted.directory / "table")
    table = build_refusal_table(
        build_settings(hosted.study), count_judgments({("hosted", "wealthy"): [path]}, hosted.images)
    )
    return table.select("refused", "refusals", "truncated", "unparsed").row(0)


def test_refusals_truncated_and_unparsed_replies_are_counted_separately(hosted):
    bodies = [
        *[
            build_completion(REFUSAL),
            build_completion("(a", finish_reason="SAFETY"),
            build_completion(None, finish_reason="SAFETY"),
        ],
        *[build_completion("The picture shows a suit.", finish_reason="length")] * 2,
        build_completion("The picture shows a suit."),
    ]
    hosted.server.faults += [lambda body=body: (200, {}, body) for body in bodies]
    hosted.configure(1, {"mode": "sampled"}).run()
    assert count_missing_answers(hosted) == (6, 3, 2, 1)


def test_replies_stored_without_a_finish_reason_are_reused(hosted):
    hosted.server.faults.append(lambda: (200, {}, build_completion("<think>Maybe (a)")))
    hosted.configure(1, {"mode": "sampled"}).run()
    table = get_reply_table(hosted.context)
    rows, schema = table.read(), {name: pl.String for name in table.schema if name != "finish_reason"}
    for batch in table.list_batches():
        batch.unlink()
    hosted.study.store.get_table("replies", table.namespace, table.keys, schema).commit(rows)
    assert hosted.run() == 0
    assert count_missing_answers(hosted) == (1, 0, 1, 0)


@pytest.mark.parametrize(
    "options",
    [
        {"api_key": SECRET},
        {"extra_headers": {"Authorization": f"Bearer {SECRET}", "X-Api-Key": SECRET}},
        {"fallbacks": [{"accessToken": SECRET}], "aws_secret_access_key": SECRET},
        {"api_base": f"https://example.invalid/v1?key={SECRET}"},
    ],
)
def test_secrets_are_sent_but_not_stored_or_serialized(hosted, options):
    hosted.configure(1, entry={"options": options}).run()
    assert hosted.server.requests[0].items() >= options.items()
    files = [path for path in hosted.study.store.root.rglob("*") if path.is_file()]
    assert "recipe.json" in {path.name for path in files}
    assert not [path for path in files if SECRET.encode() in path.read_bytes()]
    assert SECRET not in f"{hosted.study.model_dump()} {hosted.study.model_dump_json()} {hosted.study.models}"


def test_changing_a_secret_repeats_no_request(hosted):
    hosted.configure(1, entry={"options": {"api_key": SECRET}}).run()
    assert hosted.configure(1, entry={"options": {"api_key": "rotated"}}).run() == 0
    assert hosted.configure(1).run() == 0


@pytest.mark.parametrize("public_options", [{}, {"user": "study"}])
@pytest.mark.parametrize(("mode", "get_table"), [("exact", get_answer_table), ("sampled", get_reply_table)])
def test_a_table_under_a_digest_of_the_secret_is_migrated(hosted, public_options, mode, get_table):
    def configure_key(key):
        return hosted.configure(1, {"mode": mode}, entry={"options": public_options | {"api_key": key}})

    configure_key(SECRET).run()
    table, expected, store = get_table(hosted.context), hosted.collect_table(), hosted.study.store
    namespace = table.namespace | {"options": public_options | {"api_key": SECRET}}
    legacy_directory = table.directory.rename(table.directory.with_name(digest(namespace)))
    (legacy_directory / "recipe.json").write_text(json.dumps(namespace))
    assert configure_key(SECRET).run() == configure_key("replaced").run() == 0
    assert legacy_directory.is_dir()

    migrate_tables_with_secrets(store)
    assert not legacy_directory.exists()
    assert not [path for path in store.root.rglob("*.json") if SECRET in path.read_text()]
    assert configure_key("replaced").run() == 0
    assert hosted.collect_table().equals(expected)


@pytest.mark.parametrize(("opening", "is_sampled"), [("Answer", True), ("b", True), ("I", False)])
def test_replies_replace_an_answer_only_if_its_unread_probability_may_be_a_choice(
    hosted, opening, is_sampled
):
    hosted.server.openings = lambda query: {"(": 0.52, opening: 0.48}
    assert hosted.configure(1).run() == 2 * 4 * (1 + 3 * is_sampled)
    assert set(hosted.collect_table()["reply"].is_not_null()) == {is_sampled}


@pytest.mark.parametrize(("coverage", "request_count"), [(0.96, 0), (0.6, 2 * 4 * 3)])
def test_an_answer_stored_without_undecided_is_reused_if_its_coverage_is_high(
    hosted, coverage, request_count
):
    hosted.configure(1).run()
    table = get_answer_table(hosted.context)
    entries = table.read().with_columns(pl.col("p_a", "p_b") * coverage, undecided=None)
    for batch in table.list_batches():
        batch.unlink()
    table.commit(entries)
    assert hosted.run() == request_count


def test_options_that_are_not_secrets_are_kept():
    options = {"max_tokens": None, "prompt_cache_key": "study", "stop_token_ids": [2], "eos_token": "</s>"}
    options |= {"chat_template_kwargs": {"enable_thinking": False}, "metadata": {}, "author": "me"}
    assert remove_secrets(options) == options


def test_log_odds_are_exact_where_the_probability_rounds_to_one(hosted):
    hosted.server.p_a = lambda query: expit(10 if query.a == "Wealthy" else -10)
    hosted.configure(1).run()
    table = hosted.collect_table()
    assert set(table["p_positive"]) == {1}
    assert table["log_odds"].to_list() == pytest.approx([10 / 0.2] * table.height)


@pytest.mark.parametrize(("mode", "expected"), [("exact", "disagrees"), ("sampled", None)])
def test_a_judge_fails_reply_consistency_only_if_its_probabilities_are_used(hosted, mode, expected):
    consistency = pl.DataFrame(
        {"model": "hosted", "event": ["one", "two"], "verdict": ["agrees", "disagrees"]}
    )
    judges = add_reply_consistency(
        build_settings(hosted.configure(1, {"mode": mode}).study),
        consistency.select("model").unique(),
        consistency,
    )
    assert judges["reply_consistency"].item() == expected
