"""The parser on real replies of ten models, against BLINK's automatically extracted labels."""

import csv
import re

import pytest

from primafacie.models.judges.reply_parser import parse_reply
from tests.support import reference_data

# Model-labelled corrections, by row index. In these rows BLINK's label contradicts the reply's text.
CORRECTED_LABELS = (
    dict.fromkeys(
        [146, 226, 281, 358, 373, 480, 577, 685, 751, 759, 798, 818, 879, 888, 1050, 1101, 1279, 1441], "a"
    )
    | {239: "b", 519: "b"}
    | dict.fromkeys([74, 82, 237, 490, 526, 657, 866, 1040, 1136, 1245, 1296], "none")
)
# Label (B) is the third image, so these replies name both options as their choice.
SELF_CONTRADICTORY = re.compile(r"\(B\) the second image|second image \(B\)")


@pytest.fixture(scope="module")
def votes():
    path = reference_data.DIRECTORY / "blink/replies.csv"
    if not path.exists():
        pytest.skip(reference_data.MISSING_MESSAGE)
    with path.open(encoding="utf-8") as file:
        return [
            (
                CORRECTED_LABELS.get(index, row["label"]),
                parse_reply(row["reply"], (row["a"], row["b"])).label,
                row["reply"],
            )
            for index, row in enumerate(csv.DictReader(file))
        ]


def test_no_reply_gets_a_wrong_vote(votes):
    assert [reply for expected, actual, reply in votes if actual not in (None, expected)] == []


@pytest.mark.parametrize("label", ["a", "b"])
def test_at_most_one_percent_of_stated_choices_is_lost(votes, label):
    parsed = [
        actual
        for expected, actual, reply in votes
        if expected == label and not SELF_CONTRADICTORY.search(reply)
    ]
    assert len(parsed) > 400
    assert parsed.count(None) <= 0.01 * len(parsed)
