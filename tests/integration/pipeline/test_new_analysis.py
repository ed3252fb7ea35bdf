"""The example of `docs/extending.md`: one new module publishes a table with its figure."""

import base64
import shutil

import pytest

from tests.support.paths import DATA_DIRECTORY
from tests.support.simulated_judgments import CAVEAT, Simulation

FACE_COUNT = 8


def test_one_new_module_adds_a_table_and_its_figure_to_the_report(workflow):
    workflow.use_copy_of_project()
    module_path = workflow.project / "src/primafacie/audits/faces/specs/directions.py"
    shutil.copyfile(DATA_DIRECTORY / "extending/directions.py", module_path)
    simulation = Simulation(FACE_COUNT, effects={"up": 0.1, "down": -0.1}, gains={"one": 1.0}, noise=0.01)
    simulation.generate_table().write_parquet(workflow.directory / "judgments.parquet")
    workflow.config |= {
        "branches": ["faces"],
        "faces": {"source": "judgments", "judgments": "judgments.parquet", "caveat": CAVEAT},
        "statistics": {"resamples": 200},
    }
    workflow.run()

    # With no failure among n trials, the exact interval's lower end is (α / 2) ** (1 / n).
    bound = 0.025 ** (1 / FACE_COUNT)
    table = workflow.read_table("faces_directions").sort("attribute")
    assert table.select("attribute", "n_faces", "fraction", "ci_low", "ci_high", "caveat").rows() == [
        ("down", FACE_COUNT, 0, 0, pytest.approx(1 - bound), CAVEAT),
        ("up", FACE_COUNT, 1, pytest.approx(bound), 1, CAVEAT),
    ]
    assert r"\label{tab:faces_directions}" in (workflow.results / "tables/faces_directions.tex").read_text()
    page = (workflow.results / "report.html").read_text()
    chapter = page.partition("<h2>Faces: the direction of the shifts</h2>")[2].partition("</section>")[0]
    assert '<details id="faces_directions">' in chapter
    assert (
        base64.b64encode((workflow.results / "figures/faces_directions.png").read_bytes()).decode() in chapter
    )

    module_path.write_text(module_path.read_text().replace('("shift") > 0', '("shift") >= 0'))
    expected_rules = {"shift_directions", "directions_figures", "latex_tables", "report", "all"}
    assert set(workflow.count_planned_jobs()) == expected_rules
