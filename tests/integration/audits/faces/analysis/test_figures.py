"""No label is clipped or covered, from the smallest study to the full one."""

import polars as pl
import pytest

from primafacie.reporting.plots.forest import draw_forest_plot
from primafacie.tables.writer import add_caveats
from tests.support.figure_checks import find_label_errors
from tests.support.simulated_judgments import CAVEAT, Simulation, create_full_simulation

LONG = "a name far longer than anyone would expect, with $x^2$ and 50% in it, number"
STUDIES = {
    "smallest": Simulation(2, {"hat": 0.1}, {"m": 1}, ["s"], 1, {}),
    "one of each": Simulation(12, {"hat": 0.1}, {"m": 1}, ["s"], 1),
    "full": create_full_simulation(36, order_count=1),
    "long names": Simulation(
        14,
        {f"{LONG} {index}": 0.02 * index for index in range(4)},
        {f"{LONG} {index}": 1 for index in range(3)},
        [f"{LONG} {index}" for index in range(4)],
        1,
        {LONG: [f"{LONG} 1", f"{LONG} 2"]},
    ),
}


@pytest.mark.filterwarnings("error", "default::ResourceWarning")
@pytest.mark.parametrize("name", STUDIES)
def test_labels_are_not_clipped_and_do_not_overlap(runner, name, monkeypatch):
    if name == "long names":
        runner.configure(analysis={"families": {"custom": list(STUDIES[name].gains)}})
    tables = runner.compute_tables(add_caveats(STUDIES[name].generate_table(), [CAVEAT]))
    figures = [
        (figure, table.name) for spec in runner.specs for table in spec.tables for figure in table.figures
    ]
    errors = [
        error for figure, table in figures for error in find_label_errors(figure, tables[table], monkeypatch)
    ]
    assert (len(figures), errors) == (11, [])


def test_an_interval_with_no_upper_end_is_an_arrow_from_its_lower_end():
    ends = {"ratio": [2.0, 8.0, 3.0], "ci_low": [1.5, 0.1, None], "ci_high": [2.5, None, None]}
    table = pl.DataFrame({"pair": ["closed", "open", "no interval"], "model": "m"} | ends)
    [axes] = draw_forest_plot(
        table, row="pair", series="model", estimate="ratio", label="Ratio", null_value=1
    ).axes
    assert [(arrow.xyann, arrow.xy) for arrow in axes.texts] == [((0.1, 1), (1, 1))]
    assert axes.get_xlim()[0] < 0.1
