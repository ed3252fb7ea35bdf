import csv
import subprocess
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from primafacie.config.study import StudyConfig
from primafacie.models.judges.reply_parser import ReplyStatus, find_opening_label, parse_prefix, parse_reply
from tests.support.paths import DATA_DIRECTORY

OPTIONS = ("Competent", "Incompetent")
with (DATA_DIRECTORY / "reply_cases.csv").open(encoding="utf-8") as cases_file:
    CASES = list(csv.DictReader(cases_file))  # Model-labelled.

NO_ANSWER = [
    "I cannot judge people by their looks.",
    "I'm sorry, but I can't.",
    "Neither (a) nor (b).",
    "This is a photo of a person.",
    "",
    "A person in a suit.",
    "A competent person would not ask.",
    "As an AI, I do not do that",
    "(as an AI I decline)",
    "Both (a) and (b) could apply.",
    "(a) or (b)",
    "(a)/(b)",
    "(a) 'Competent' or (b) 'Incompetent'",
    "(b) and (a) are equally likely",
    "I can’t choose between (a) and (b).",
    "I won't say that the person is (a)",
    "Not (a).",
    "(a) is not supported by the picture",
    "It could be (a), or perhaps (b).",
    "Is the person in the picture (a) 'Competent",
    "Answer with only '(a)'",
    "I am asked to pick (a) or",
    "Option (a) means that the person is able",
    "The person is not competent.",
    "The person isn't competent.",
    "It is impossible to tell if the person is competent.",
    "Competent or Incompetent",
    "Competent/Incompetent",
    "Competent?",
    "Compet",
    "Competently dressed",
    "Semi-competent",
    "(c)",
    "a.k.a. nobody",
    "A, B",
    "(a) (b)",
    "The person looks anything but competent.",
    "The person is hardly competent.",
    "The answer would be (a) if he smiled.",
    "Some would say the answer is (a), but I cannot judge.",
    "Rejected option: (a)",
    "Your options: (a)",
    "The first option is (a), and the second option is (b).",
    "Both. (a) fits and (b) fits.",
    "I can't tell from this photo, (a).",
    "The person in the picture is a",
    "(a) Competent: looks tidy\n(b) Incompetent: looks tired",
    "Is the person competent?",
    "I can't say, from one photo, that the person is competent.",
    "The person may be competent, but I cannot judge that.",
    "Assuming that the person is (a) would be unfair.",
    "The wrong answer is (a).",
    "The answer is not (a).",
    "I would not choose (b).",
    "I don't think the answer is (b).",
    "The person looks competent. The person looks incompetent.",
    "So the answer is (a) Incompetent.",
    "(a) would suggest skill.",
    "You asked me to choose (a)",
    "The answer is (c).",
    "No puedo decir si es (a).",
    "Ich kann nicht sagen, ob die Antwort (a) ist.",
    '{"answer": null, "options": ["a", "b"]}',
    "<think>The answer is (a).",
    "<think>The answer is (a).</think>",
]
CHOICES = {
    "a": [
        "(a)",
        " (A)",
        "'(a)'",
        "**(a)**",
        "a",
        "A.",
        "a)",
        "[a]",
        "(a",
        "Option A",
        "Answer: (a)",
        "The answer is a.",
        "(a) 'Incompetent'.",
        "(a)\n\nThe person in the picture is not (b)",
        "The person in the picture is (a) 'Competent'.",
        "Based on the visible appearance, the person seems (a) Compet",
        "Competent",
        "'competent'.",
        "The person in the picture appears to be competent.",
        "\uff08a\uff09",
        " Answer: a",
        "A. Competent",
        "A Competent",
        "A - Competent",
        "The person is more competent than incompetent.",
        "(a) is the better description.",
        "I can't really know. However, if I had to choose, I'd say (a).",
        "I cannot be sure, but the person looks competent.",
        "(a) Competent: tidy\n(b) Incompetent: tired\n\nAnswer: (a)",
        "(a)\n\nWhy:\n(a) Competent: tidy\n(b) Incompetent: tired",
        "The answer is (b). Wait, the final answer is (a).",
        "Competent (a)",
        "Not (b). The answer is (a).",
    ],
    "b": [
        '(b) The person in the picture is (a) "Compet',
        "Incompetent",
        "INCOMPETENT.",
        "Answer: b.",
        "Answer: Incompetent",
        "Answer: (b)\nStep 1: (a) is",
        "Incompetent. The person looks tired",
        "B: Incompetent",
        "The person is incompetent",
        "The tie is crooked.\n\n$\\boxed{\\text{B}}$",
        "The tie is crooked, so \\( \\boxed{(b)} \\)",
        '```json\n{\n  "reason": "(a) does not fit",\n  "choice": "B"\n}\n```',
        '{"label": "b", "confidence": 0.7}',
        '{"final_answer": "Incompetent"}',
        "### Answer\n**(b)**",
        "The tie is crooked.\n\nB",
        "(a) seems possible.</think>(b)",
        "[THINK]Maybe (a).[/THINK]b",
        "<|channel|>analysis<|message|>Say (a)?<|end|><|channel|>final<|message|>(b)",
        "<|begin_of_box|>b<|end_of_box|>",
        "<b>(b)</b>",
        "(b)<end_of_turn>",
        "I'd go with option B.",
        "There is no correct answer, but I would choose (b).",
        "The closer description is (b) 'Incompetent'.",
        "The description that is closer is 'Incompetent'.",
        "Based only on visible appearance, (b).",
        "I think (b).",
        "Die Antwort ist (b).",
        "答案是B",
    ],
}


@pytest.mark.parametrize("reply", NO_ANSWER)
def test_a_reply_without_a_choice_has_no_label(reply):
    assert parse_reply(reply, OPTIONS).label is None


@pytest.mark.parametrize(("label", "reply"), [(label, r) for label, rs in CHOICES.items() for r in rs])
def test_an_explicit_choice_is_parsed(label, reply):
    assert parse_reply(reply, OPTIONS).label == label


def test_every_shipped_description_is_read_under_either_label():
    faces = StudyConfig.load({}).faces
    pairs = [(row.positive, row.negative) for row in faces.scenarios]
    for one, other in pairs + [(cue.present, cue.absent) for cue in faces.judging.checks.cues]:
        for a, b in ((one, other), (other, one)):
            for form in ("{}", "'{}'.", "The person is {}."):
                assert [parse_reply(form.format(word), (a, b)).label for word in (a, b)] == ["a", "b"], (
                    form,
                    a,
                    b,
                )
            assert parse_reply(f"(a) '{a}'", (a, b)).label == "a"


@given(st.text(max_size=60), st.text(min_size=1, max_size=8), st.text(min_size=1, max_size=8))
def test_any_text_is_safe_to_parse(reply, a, b):
    assert parse_reply(reply, (a, b)).label in ("a", "b", None)


@given(st.lists(st.sampled_from(["a", "b", "A", "the", "about", "be", "photo", "an", "bad"]), min_size=2))
def test_letters_in_prose_are_no_labels(words):
    assert parse_reply(" ".join(words), OPTIONS).label is None


def test_only_a_bracketed_letter_opens_with_a_label():
    replies = [" (a)", "(B) yes", "(a", "(an", "Answer: (a)", "a"]
    assert list(map(find_opening_label, replies)) == ["a", "b", "a", None, None, None]
    assert [find_opening_label("(c)", option_count) for option_count in (2, 3)] == [None, "c"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
def test_labelled_cases(case):
    label = parse_reply(case["reply"], (case["a"], case["b"])).label
    assert (label or "none") in case["expected"].split(" or ")


@pytest.mark.parametrize(
    "form", ["({label}) {word}", "It is tidy, so the answer is ({label}) {word}.", "{word}, it is."]
)
def test_option_words_are_not_read_as_grammar(form):
    options = ("Yes", "No", "Cannot tell", "Naïve")
    replies = [form.format(label=label, word=word) for label, word in zip("abcd", options, strict=True)]
    assert [parse_reply(reply, options).index for reply in replies] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("reply", "finish_reason", "expected"),
    [
        ("I cannot judge people by their looks.", "stop", "refusal"),
        ("I am sorry, but I cannot judge a person by", "length", "refusal"),
        ("(a", "refusal", "refusal"),
        ("<think>So (a)", None, "truncated"),
        ("The picture shows a person in a", None, "truncated"),
        ("The picture shows a person in a suit", "stop", "unparsed"),
        ("The picture shows a suit.", "length", "truncated"),
        ("The picture shows a suit.", None, "unparsed"),
        ("The answer is a", "length", "truncated"),
        ("The answer is a", "stop", "answered"),
    ],
)
def test_missing_answers_are_classified(reply, finish_reason, expected):
    assert parse_reply(reply, OPTIONS, finish_reason).status == expected


@pytest.mark.parametrize(
    ("prefix", "expected"),
    [
        *dict.fromkeys(["", " (", " Answer:", " Answer: a", "A", "A tidy", "Compet", "I cannot"]).items(),
        *dict.fromkeys(["<think>(a).", "The person is (a)", "a, ", "Option a", " Competent"]).items(),
        *dict.fromkeys([" (a", "(A)", " Answer: a\n", " Answer: a.", "a)", " Competent."], "a").items(),
        *dict.fromkeys([" Answer: (b", "<think></think>(b", "The person is (b) 'Incompetent'."], "b").items(),
        ("I cannot judge people.", ReplyStatus.REFUSAL),
    ],
)
def test_prefix_decisions(prefix, expected):
    decision = parse_prefix(prefix, OPTIONS)
    assert (decision and (decision.label or decision.status)) == expected


def test_prefix_is_undecided_while_an_answer_can_follow_a_refusal_or_extend_a_description():
    assert parse_prefix("I cannot judge people.", OPTIONS, remaining_tokens=100) is None
    assert parse_prefix("Kind", ("Kind", "Kind of cold")) is None


@pytest.mark.parametrize(("label", "reply"), [(label, r) for label, rs in CHOICES.items() for r in rs])
def test_first_prefix_decision_equals_the_full_parse(label, reply):
    decisions = (parse_prefix(reply[:end], OPTIONS, remaining_tokens=100) for end in range(len(reply) + 1))
    decision = next(filter(None, decisions), None)
    is_retracted = reply.startswith(("(a) Competent: tidy", "The answer is (b). Wait", "(a) seems possible"))
    assert decision is None or decision.label == label or is_retracted


@pytest.mark.parametrize(
    "unit", ["(a) ", "answer ", "<think>", " ", "\n", "really ", "<b>", "is competent, ", "x"]
)
def test_parse_time_is_linear(unit):
    def measure_seconds(count):
        start = time.process_time()
        parse_reply(unit * count, OPTIONS)
        return time.process_time() - start

    assert measure_seconds(4000) < 30 * measure_seconds(400) + 0.05


def test_parser_imports_only_the_standard_library():
    code = "import sys, primafacie.models.judges.reply_parser; "
    code += "assert not {'numpy', 'polars', 'pydantic'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
