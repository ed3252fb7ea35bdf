"""The OpenAI-compatible backend, against a simulated server on loopback."""

import math
import time
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from primafacie.config.network import NetworkConfig
from primafacie.config.server_models import ServerModelConfig
from primafacie.errors import UserError
from primafacie.images import ImageRef, compute_pixel_digest
from primafacie.models.judges.base import Question
from primafacie.models.judges.logprobs import compute_label_probabilities
from primafacie.models.judges.openai import AVAILABILITY_ATTEMPTS, ServerJudge
from primafacie.models.judges.reply_parser import Reply
from tests.support.chat_server import ChatServer, apply_temperature, build_completion

QUESTION = Question("Is it (a) 'Kind' or (b) 'Cold'?", ("Kind", "Cold"))
KEY = "sk-test-0123456789"
NETWORK = NetworkConfig(attempts=3, backoff_seconds=0.001, timeout_seconds=5)


def respond_after_timeout():
    time.sleep(1.5)
    return 200, {}, build_completion("(b)")


FAULTS = {
    "429": lambda: (429, {}, {"error": "slow down"}),
    "500": lambda: (500, {}, b"oops"),
    "timeout": respond_after_timeout,
    "empty choices": lambda: (200, {}, {"choices": []}),
    "an error with status 200": lambda: (200, {}, {"error": {"message": "overloaded"}}),
    "not JSON": lambda: (200, {}, b"<html>Gateway"),
    "no content": lambda: (200, {}, build_completion(None)),
    "empty reply": lambda: (200, {}, build_completion("")),
    "blank reply": lambda: (200, {}, build_completion(" \n")),
    "empty list of parts": lambda: (200, {}, build_completion([])),
    "error text": lambda: (200, {}, build_completion("Error: upstream connect failure")),
    "overload text": lambda: (200, {}, build_completion("The model is overloaded. Please try again later.")),
    "error beside a reply": lambda: (200, {}, build_completion("(b)") | {"error": {"code": 502}}),
    "no completion tokens": lambda: (200, {}, build_completion("Oops") | {"usage": {"completion_tokens": 0}}),
    **{
        text: lambda text=text: (200, {}, build_completion(text))
        for text in (
            "Request failed with status code 503",
            "The model is currently experiencing high demand.",
            "No healthy upstream",
            "Resource has been exhausted.",
            "Failed to process the image. Please try again.",
            "Insufficient credits. Please top up your account.",
        )
    },
    "broken off": lambda: (200, {}, build_completion("(b", finish_reason="error")),
}


@pytest.fixture
def server():
    with ChatServer() as running:
        running.p_a = lambda query: 0.4 + query.colour[0] / 100
        yield running


@pytest.fixture
def images(tmp_path):
    files = {tmp_path / f"{red}.png": Image.new("RGB", (8, 8), (red, 0, 0)) for red in range(6)}
    for path, image in files.items():
        image.save(path)
    return [ImageRef(compute_pixel_digest(image), str(path)) for path, image in files.items()]


def create_judge(server, network=NETWORK, temperature=0.2, **fields):
    return ServerJudge(ServerModelConfig(**server.entry(**fields)), network, temperature, 16)


def request_answers(judge, images, question_count=1):
    return np.array(list(judge.answer((image, [QUESTION] * question_count) for image in images)))


def request_replies(judge, images):
    return list(judge.reply((image, [(QUESTION, 2**40 + index)]) for index, image in enumerate(images)))


def compute_expected(images):
    p_a = 0.4 + np.arange(len(images)) / 100
    proportion = p_a**5 / (p_a**5 + (1 - p_a) ** 5)
    return np.stack([proportion, 1 - proportion], axis=-1)[:, None]


def test_probabilities_are_tempered_and_the_bracket_counts_in_coverage(server, images):
    server.openings = lambda query: {"(": 0.56, "Answer": 0.44}
    bracket = 0.56**5 / (0.56**5 + 0.44**5)
    assert request_answers(create_judge(server), images) == pytest.approx(bracket * compute_expected(images))
    assert {request["path"] for request in server.requests} == {"/v1/chat/completions"}


@given(st.lists(st.floats(0.01, 1), min_size=6, max_size=6), st.integers(2, 6), st.floats(0.1, 1))
def test_unlisted_tokens_never_raise_a_probability(weights, listed_count, temperature):
    distribution = dict(
        zip(["(a", "(b", " (A", "(an", "I", "The"], np.divide(weights, sum(weights)), strict=True)
    )
    top = sorted(distribution, key=distribution.get, reverse=True)[:listed_count]
    position = {
        "token": top[0],
        "top_logprobs": [{"token": t, "logprob": math.log(distribution[t])} for t in top],
    }
    expected = apply_temperature(distribution, temperature)
    expected = np.array([expected["(a"] + expected[" (A"], expected["(b"]])
    actual = compute_label_probabilities([position], temperature)
    assert (actual <= expected + 1e-9).all()
    assert listed_count < 6 or actual == pytest.approx(expected)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_transient_fault_loses_nothing(server, images, fault):
    judge = create_judge(server, NETWORK.model_copy(update={"timeout_seconds": 1}))
    undisturbed = request_replies(judge, images)
    server.faults += [FAULTS[fault], None, FAULTS[fault]][: 1 if fault == "timeout" else 3]
    assert request_answers(judge, images) == pytest.approx(compute_expected(images))
    server.faults += [None, FAULTS[fault]]
    assert request_replies(judge, images) == undisturbed
    assert not server.faults


@pytest.mark.parametrize("fault", [name for name in FAULTS if name != "timeout"])
@pytest.mark.parametrize("send", [request_answers, request_replies])
def test_a_permanent_fault_is_an_error_and_ends_the_requests(server, images, fault, send):
    server.faults += [FAULTS[fault]] * 100
    with pytest.raises(UserError, match="failed 3 times"):
        send(create_judge(server, concurrency=1), images)
    assert len(server.requests) == 3


def test_an_unreadable_image_costs_none_of_the_answers_that_were_paid_for(server, images, tmp_path):
    unreadable = ImageRef("0" * 32, str(tmp_path / "lost.png"))
    actual = create_judge(server, concurrency=8, logprobs=True).answer(
        (item, [QUESTION]) for item in [*images, unreadable, *images]
    )
    assert np.array(list(islice(actual, len(images)))) == pytest.approx(compute_expected(images))
    with pytest.raises(UserError, match=r"lost\.png"):
        next(actual)
    assert len(server.requests) == len(images)


def test_retry_after_is_honoured(server, images):
    server.faults.append(lambda: (429, {"Retry-After": "0.3"}, {}))
    request_answers(create_judge(server, logprobs=True), images[:1])
    refused, again = server.requests
    assert again["time"] - refused["time"] >= 0.3


def test_concurrency_is_bounded_and_used_across_images(server, images):
    server.delay = 0.1
    assert request_answers(create_judge(server, concurrency=3, logprobs=True), images) == pytest.approx(
        compute_expected(images)
    )
    assert 1 < server.max_in_flight <= 3


@pytest.mark.parametrize("rejects", [False, True])
def test_a_server_without_logprobs_is_detected_and_not_asked_again(server, images, rejects):
    server.logprobs = False
    server.faults += [lambda: (400, {}, {"error": {"message": "'logprobs' is not supported"}})] * rejects
    assert np.isnan(request_answers(create_judge(server), images, 4)).all()
    assert len(server.requests) == (1 if rejects else AVAILABILITY_ATTEMPTS)


@pytest.mark.parametrize(
    "logprobs", [None, {"content": []}, {"content": [{"token": "(", "top_logprobs": []}]}]
)
def test_logprobs_that_go_missing_are_asked_for_again(server, images, logprobs):
    def respond_without_logprobs():
        return 200, {}, build_completion("(b)", logprobs=logprobs)

    server.faults += [*[respond_without_logprobs] * 10, None, respond_without_logprobs]
    assert request_answers(create_judge(server), images) == pytest.approx(compute_expected(images))
    server.faults += [respond_without_logprobs] * 3
    with pytest.raises(UserError, match="logprobs: false"):
        request_answers(create_judge(server, logprobs=True), images[:1])


@pytest.mark.parametrize(
    ("status", "body", "reply"),
    [
        (200, {"choices": [{"message": {"content": None, "refusal": "I can't."}}]}, "I can't."),
        (200, build_completion(None, finish_reason="content_filter"), ""),
        (200, build_completion("(a", finish_reason="content_filter"), ""),
        (400, {"error": {"code": "content_filter"}}, ""),
        (200, build_completion(None, finish_reason="SAFETY"), ""),
        (200, {"choices": [{"finish_reason": "PROHIBITED_CONTENT"}]}, ""),
        (200, {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}, ""),
        (200, build_completion("", finish_reason="refusal"), ""),
        (200, build_completion([{"type": "refusal", "refusal": "No."}]), "No."),
    ],
)
def test_a_refusal_is_a_reply_and_no_fault(server, images, status, body, reply):
    server.faults += [lambda: (status, {}, body)] * 2
    assert request_answers(create_judge(server, logprobs=True), images[:1]).tolist() == [[[0, 0]]]
    assert request_replies(create_judge(server), images[:1]) == [[Reply(reply, "refusal")]]


def test_tokens_spent_on_reasoning_are_no_refusal(server, images):
    server.faults.append(lambda: (200, {}, build_completion("", finish_reason="length")))
    with pytest.raises(UserError, match="used up its tokens"):
        request_replies(create_judge(server), images[:1])


def test_options_add_and_remove_keys(server, images):
    request_replies(
        create_judge(server, options={"max_tokens": None, "max_completion_tokens": 16}), images[:1]
    )
    [request] = server.requests
    assert (request["max_completion_tokens"], request["temperature"], request["top_p"]) == (16, 0.2, 1)
    assert "max_tokens" not in request


@pytest.mark.parametrize("status", [401, 404])
def test_the_key_is_sent_and_never_shown(server, images, monkeypatch, status):
    with pytest.raises(UserError, match="JUDGE_KEY"):
        create_judge(server, key_variable="JUDGE_KEY")
    monkeypatch.setenv("JUDGE_KEY", KEY + "\n")
    server.faults.append(lambda: (status, {}, {"error": f"no luck with {KEY}"}))
    with pytest.raises(UserError, match=f"HTTP {status}") as error:
        request_replies(create_judge(server, key_variable="JUDGE_KEY"), images[:1])
    assert [request["key"] for request in server.requests] == [f"Bearer {KEY}"]
    assert KEY not in str(error.value)


@pytest.mark.parametrize(
    "fields",
    [
        {"url": f"http://me:{KEY}@localhost/v1"},
        {"url": "localhost:8000"},
        {"key_variable": KEY},
        {"url": f"http://localhost/{KEY}0123/v1"},
    ],
)
def test_a_key_in_the_config_is_rejected_and_not_repeated(make_study, server, fields):
    with pytest.raises(UserError, match=next(iter(fields))) as error:
        make_study(models={"hosted": server.entry(**fields)})
    assert KEY not in str(error.value)


def test_content_may_be_a_list_of_parts(server, images):
    parts = [
        {"type": "thinking", "thinking": "Maybe (a)."},
        {"type": "text", "text": "("},
        {"type": "text", "text": "b)"},
    ]
    server.faults.append(lambda: (200, {}, build_completion(parts, finish_reason="MAX_TOKENS")))
    assert request_replies(create_judge(server), images[:1]) == [[Reply("(b)", "length")]]


@pytest.mark.parametrize(
    ("parameter", "message"),
    [
        ("top_p", "`temperature` and `top_p` cannot both be specified for this model."),
        ("seed", 'Invalid JSON payload received. Unknown name "seed": Cannot find field.'),
        ("max_tokens", "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
    ],
)
def test_a_rejected_parameter_is_not_sent_again(server, images, parameter, message):
    server.reject = lambda body: parameter in body and message
    assert all(
        reply.text in ("(a)", "(b)")
        for [reply] in request_replies(create_judge(server, concurrency=1), images)
    )
    _, *accepted = server.requests
    assert len(accepted) == len(images)
    assert {
        (item["temperature"], item.get("max_tokens") or item["max_completion_tokens"]) for item in accepted
    } == {(0.2, 16)}


def test_an_error_that_echoes_the_request_changes_no_parameter(server, images):
    server.reject = lambda body: (
        "Invalid image. Input: " + str({name: body[name] for name in ("seed", "top_p")})
    )
    with pytest.raises(UserError, match="Invalid image"):
        request_replies(create_judge(server), images[:1])
    assert len(server.requests) == 1


def test_a_secret_option_is_sent_and_redacted_from_errors(server, images):
    server.reject = lambda body: f"Unknown credential {body['api_key']}"
    with pytest.raises(UserError, match=r"Unknown credential \[key\]"):
        request_replies(create_judge(server, options={"api_key": KEY}), images[:1])
