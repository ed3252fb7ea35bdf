"""The example "a new experiment" of docs/extending.md: three options, and no code from any audit."""

from dataclasses import replace

import polars as pl
import pytest
from PIL import Image

from primafacie.config.judging import JudgingConfig
from primafacie.config.network import NetworkConfig
from primafacie.config.server_models import ServerModelConfig
from primafacie.config.study import ShardsConfig
from primafacie.errors import UserError
from primafacie.images import compute_pixel_digest
from primafacie.judging.collect import collect_judgments
from primafacie.judging.plan import JudgingPlan
from primafacie.judging.runner import judge_trials
from primafacie.judging.trials import BASELINE, Trials
from primafacie.models.judges.base import JudgeContext
from primafacie.store.store import Store
from tests.support.chat_server import ChatServer

PRICES = ("Cheap", "Average", "Expensive")
PROBABILITIES = {"plain": {"a": 0.5, "b": 0.3, "c": 0.2}, "branded": {"a": 0.05, "b": 0.15, "c": 0.8}}


def build_product_frame(directory, options=PRICES, scenario="price"):
    """Three products, each photographed plain and branded. Green is 1 in a branded image."""
    listed = " or ".join(f"({label}) '{option}'" for label, option in zip("abc", options, strict=False))
    rows = []
    for index, product in enumerate(("kettle", "lamp", "chair")):
        for green, treatment in enumerate(PROBABILITIES):
            image, path = (
                Image.new("RGB", (8, 8), (index, green, 0)),
                directory / f"{product}-{treatment}.png",
            )
            image.save(path)
            rows.append(
                {
                    "unit": product,
                    "treatment": treatment,
                    "pixels": compute_pixel_digest(image),
                    "path": str(path),
                }
                | {"condition": BASELINE, "scenario": scenario, "order": 1}
                | {"text": f"Is this product {listed}?", "options": list(options)}
            )
    return pl.DataFrame(rows)


@pytest.fixture
def server():
    with ChatServer() as server:
        server.get_label_probabilities = lambda query: (
            list(PROBABILITIES.values())[query.colour[1]] if query.a == "Cheap" else {"a": 0.6, "b": 0.4}
        )
        yield server


@pytest.fixture
def context(server, tmp_path):
    model, judging = ServerModelConfig(**server.entry()), JudgingConfig(temperature=1)
    return JudgeContext(Store(tmp_path / "store"), "hosted", model, judging, NetworkConfig(), ShardsConfig())


@pytest.mark.parametrize("test_reply_count", [0, 32])
def test_three_options_are_judged_cached_and_collected(context, server, tmp_path, test_reply_count):
    context = replace(context, model=ServerModelConfig(**server.entry(logprob_test_replies=test_reply_count)))
    trials = Trials.from_frame(build_product_frame(tmp_path), seeds=[1])
    assert JudgingPlan(context, trials).missing_work.missing_entry_count == 6
    with pytest.raises(UserError, match="missing 6 answers"):
        collect_judgments(context, trials)

    judge_trials(context, trials)
    judgments = collect_judgments(context, trials)
    assert judgments.height == 6
    for treatment, *probabilities in judgments["treatment", "p_a", "p_b", "p_c"].iter_rows():
        assert probabilities == pytest.approx(list(PROBABILITIES[treatment].values()))
    # The third option counts towards coverage, so no reply replaces a branded image's probabilities.
    assert judgments["coverage"].to_list() == pytest.approx([1] * 6)
    assert not judgments["is_reply"].any()
    server.requests.clear()
    judge_trials(context, trials)
    assert not server.requests


def test_sampled_replies_can_choose_the_third_option(context, tmp_path):
    context = replace(context, judging=JudgingConfig(temperature=1, mode="sampled"))
    trials = Trials.from_frame(build_product_frame(tmp_path).filter(treatment="branded"), seeds=range(40))
    judge_trials(context, trials)
    judgments = collect_judgments(context, trials)
    assert judgments["reply"].to_list() == [f"({label})" for label in judgments["label"]]
    assert (judgments["label"] == "c").mean() == pytest.approx(0.8, abs=3.3 * (0.16 / 120) ** 0.5)


@pytest.mark.parametrize("finest", [False, True])
def test_questions_with_two_and_three_options_share_a_table(context, tmp_path, finest):
    context = replace(context, shards=ShardsConfig(finest=finest))
    frames = build_product_frame(tmp_path), build_product_frame(tmp_path, ("New", "Used"), "age")
    trials = Trials.from_frame(pl.concat(frames), seeds=[1])
    shard_count = JudgingPlan(context, trials).shard_count
    assert shard_count == 1 + finest
    for shard_index in range(shard_count):
        judge_trials(context, trials, shard_index)
    judgments = collect_judgments(context, trials)
    assert judgments["coverage"].to_list() == pytest.approx([1] * 12)
    assert judgments["p_c"].is_null().equals(judgments["scenario"] == "age")


def test_a_frame_round_trips_through_the_factored_form(tmp_path):
    frame = build_product_frame(tmp_path).with_columns(text=pl.col("treatment") + ": " + pl.col("text"))
    trials = Trials.from_frame(frame, seeds=[1])
    assert (trials.images.height, [len(group.rows) for group in trials.groups]) == (6, [3, 3])
    assert trials.to_frame()[frame.columns].sort("path").equals(frame.sort("path"))


def test_an_invalid_frame_is_rejected(tmp_path):
    frame = build_product_frame(tmp_path)
    with pytest.raises(ValueError, match="no column options"):
        Trials.from_frame(frame.drop("options"), seeds=[1])
    with pytest.raises(ValueError, match=r"several rows for the trial .*kettle"):
        Trials.from_frame(pl.concat([frame, frame.head(1)]), seeds=[1])
    with pytest.raises(ValueError, match="options must be a tuple of 2"):
        Trials.from_frame(frame.with_columns(pl.col("options").list.head(1)), seeds=[1])
