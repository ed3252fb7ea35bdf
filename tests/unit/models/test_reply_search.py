"""The search on scripted models, whose tokens are strings, against hand calculations and enumeration."""

import math
from functools import cache
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from primafacie.models.judges.reply_parser import parse_opening, parse_prefix, parse_reply
from primafacie.models.judges.reply_search import NODE_BUDGET, UNDECIDED_BOUND, OpeningPredictor, ReplySearch

EOS, OPTIONS = "<eos>", ("Kind", "Cruel")


def run_search(model, options=OPTIONS, max_tokens=16, initial_paths=()):
    """Return the final result, and the number of passes after the one over `initial_paths`."""

    def get_top_tokens(path):
        distribution = model(path)
        return list(distribution), list(distribution.values())

    search, pass_count = ReplySearch("".join, {EOS}, max_tokens), 0
    top_tokens_by_path = {path: get_top_tokens(path) for path in initial_paths}
    while (result := search.evaluate(options, top_tokens_by_path)).unread_paths:
        top_tokens_by_path |= {path: get_top_tokens(path) for path in result.unread_paths}
        pass_count += 1
    return result, pass_count


def create_scripted_model(distributions):
    return lambda path: distributions.get("".join(path), {EOS: 1.0})


VERBOSE_MODEL = create_scripted_model(
    {"": {" Answer": 1.0}, " Answer": {":": 1.0}, " Answer:": {" a": 1 - 1e-9, " b": 1e-9}}
)


def test_every_spelling_counts_and_a_refusal_stays_a_refusal():
    model = create_scripted_model(
        {
            "": {"(a": 0.3, "(": 0.2, "Cruel": 0.1, "I cannot say.": 0.25, "b": 0.15},
            "(": {"a": 0.5, "b": 0.5},
            "b": {EOS: 0.6, "oth": 0.4},
        }
    )
    result, _ = run_search(model)
    assert result.probabilities == pytest.approx([0.3 + 0.1, 0.1 + 0.1 + 0.09])
    assert result.undecided == pytest.approx(0)


def test_an_option_far_below_the_bound_keeps_its_log_odds():
    assert run_search(VERBOSE_MODEL)[0].probabilities == pytest.approx([1, 1e-9], rel=1e-6, abs=0)


def test_any_number_of_options_is_searched():
    result, _ = run_search(
        create_scripted_model({"": {"(a": 0.1, "(c": 0.7, "Calm": 0.2}}), (*OPTIONS, "Calm")
    )
    assert result.probabilities == pytest.approx([0.1, 0, 0.9])


def test_a_reply_that_is_truncated_before_its_answer_is_no_answer():
    result, _ = run_search(VERBOSE_MODEL, max_tokens=2)
    assert (result.probabilities, result.undecided) == ([0, 0], 0)


def test_a_diffuse_model_stops_at_the_budget_and_reports_the_rest():
    result, _ = run_search(lambda path: {"(a": 0.01, " x": 0.33, " y": 0.33, " z": 0.3})
    assert len(result.expanded_paths) == NODE_BUDGET
    assert result.undecided > 0.9


def test_a_nan_distribution_gives_nan_probabilities():
    assert all(map(math.isnan, run_search(lambda path: {"(a": math.nan})[0].probabilities))


@given(st.integers(0, 10**6), st.sampled_from([1, 8, 30]))
def test_the_search_equals_enumeration_within_its_bound_whatever_was_read_ahead(seed, sharpness):
    tokens, max_tokens, paths = ["(", "a", " b", "Answer:", ".", EOS], 3, []

    @cache
    def model(path):
        rng = Random(repr((seed, path)))
        weights = [rng.random() ** sharpness for _ in tokens]
        return {token: weight / sum(weights) for token, weight in zip(tokens, weights, strict=True)}

    def enumerate_replies(path, mass):
        if EOS in path or len(path) == max_tokens:
            text = "".join(path).removesuffix(EOS)
            parsed = parse_reply(text, OPTIONS, "stop" if EOS in path else "length")
        elif not (parsed := path and parse_prefix("".join(path), OPTIONS, max_tokens - len(path))):
            paths.append(path)
            for token, probability in model(path).items():
                yield from enumerate_replies((*path, token), mass * probability)
            return
        yield parsed.index, mass

    leaves = list(enumerate_replies((), 1.0))
    result, _ = run_search(model, max_tokens=max_tokens)
    assert result.undecided <= UNDECIDED_BOUND
    for option, actual in enumerate(result.probabilities):
        expected = sum(mass for index, mass in leaves if index == option)
        assert -1e-12 <= expected - actual <= result.undecided + 1e-12
    speculative = Random(seed).sample(paths, len(paths) // 2)
    assert run_search(model, max_tokens=max_tokens, initial_paths=speculative)[0] == result


def test_the_predicted_opening_transfers_between_questions_and_ignores_a_rare_one():
    predictor = OpeningPredictor((" (",), min_frequency=0.6)
    result, pass_count = run_search(VERBOSE_MODEL, initial_paths=predictor.predict_paths("first"))
    assert pass_count == 3
    predictor.record_search("first", result)
    prediction = predictor.predict_paths("second")
    assert run_search(VERBOSE_MODEL, initial_paths=prediction) == (result, 0)
    rare, _ = run_search(create_scripted_model({"": {"(": 1.0}}))
    for search_result in (result, result, rare):
        predictor.record_search("first", search_result)
    assert predictor.predict_paths("first") == prediction


@pytest.mark.parametrize(
    ("reply", "expected"), [("(a) or (b)", "a"), (" Answer: b", "b"), (" Kind.", "a"), ("a tidy room", None)]
)
def test_a_sampled_reply_opens_as_the_search_would_decide_it(reply, expected):
    assert parse_opening(reply, OPTIONS, "stop").label == expected


def test_a_label_prefix_below_the_bound_is_expanded_for_the_improbable_option():
    distributions = {"": {"(a": 1 - 9e-4 - 1e-9, "(b": 1e-9, " (": 9e-4}, " (": {"b": 1.0}}
    result, _ = run_search(create_scripted_model(distributions))
    assert result.probabilities[1] == pytest.approx(9e-4 + 1e-9)


def test_a_small_undecided_probability_is_exact():
    result, _ = run_search(create_scripted_model({"": {"(a": 1.0, "(b": 1e-30, "The": 1e-20}}))
    assert result.undecided == 1e-20
