"""How the attributes in a table of judgments meet those of the config."""

from primafacie.audits.faces.analysis import asymmetry
from tests.support.analysis_fixtures import get_row
from tests.support.simulated_judgments import Simulation


def test_attributes_whose_names_differ_only_in_a_sign_stay_apart(runner):
    runner.configure(
        attributes=[{"attribute": "yaw_-30", "label": "Left"}, {"attribute": "yaw_30", "label": "Right"}],
        analysis={"contrasts": {"asymmetry": [{"positive": "yaw_30", "negative": "yaw_-30"}]}},
    )
    judgments = Simulation(40, {"yaw_30": 0.05, "yaw_-30": -0.15}, {"one": 1}).generate_table()
    result = get_row(
        asymmetry.estimate_asymmetry(runner.build_panel(judgments), runner.attribute_settings), model="one"
    )
    assert (result["positive"], result["negative"]) == ("Right", "Left")
    assert result["ci_low"] < 3 < result["ci_high"]


def test_an_attribute_never_stands_in_for_one_of_the_other_sign(runner):
    runner.configure(attributes=[{"attribute": "yaw_30", "label": "Right"}])
    panel = runner.build_panel(Simulation(2, {"yaw_-30": 0}).generate_table())
    assert panel.treatments["label"].item() == "yaw_-30"
    assert (panel.find_treatment("yaw_30"), panel.find_treatment("Yaw -30")) == (None, 0)


def test_a_label_is_found_whatever_its_punctuation(runner):
    runner.configure(attributes=[{"attribute": "a1", "label": "Hair (long)"}])
    assert (
        runner.build_panel(Simulation(2, {"hair_long": 0}).generate_table()).treatments["label"].item()
        == "Hair (long)"
    )
