import math

import numpy as np
import pytest

from primafacie.models.judges.logprobs import agree_with_replies, compute_label_probabilities


def test_only_the_labels_of_existing_options_get_a_probability():
    distribution = {"(a": 0.1, "(b": 0.2, "(c": 0.6, "No": 0.1}
    top_logprobs = [{"token": token, "logprob": math.log(value)} for token, value in distribution.items()]
    positions = [{"token": "(c", "top_logprobs": top_logprobs}]
    assert compute_label_probabilities(positions, 1) == pytest.approx((0.1, 0.2))
    assert compute_label_probabilities(positions, 1, 3) == pytest.approx((0.1, 0.2, 0.6))


@pytest.mark.parametrize(("actual", "expected"), [((0.2, 0.1, 0.7), True), ((0.2, 0.4, 0.4), False)])
def test_replies_are_tested_against_the_probabilities_of_three_options(actual, expected):
    replies = np.random.default_rng(0).choice(["(a)", "(b)", "(c)"], 200, p=actual)
    assert agree_with_replies([(0.2, 0.1, 0.7)] * 200, replies) is expected
