"""From a user's table to the report, through the real `snakemake` and a real browser."""

import csv
import os
import shutil
import subprocess
import zipfile

import polars as pl
import pytest
from playwright.sync_api import sync_playwright

from primafacie.reporting.html import MAX_ROWS
from tests.support.simulated_judgments import CAVEAT, Simulation
from tests.support.workflow_runner import WorkflowRunner, parse_job_counts

SCRIPT, FORMULA, TEX = HOSTILE = "<script>document.title='run'</script>", "=1+1", "50% & _x_"
EFFECTS = dict(
    zip(
        [*HOSTILE, r"[1] \input{x} {{ 7*7 }} ~^#$", "messy_hair"],
        [0.12, -0.11, 0.05, 1e-3, -0.03],
        strict=True,
    )
)
OFFLINE = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
OFFLINE += ["--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"]


def find_program(name):
    if not (path := shutil.which(name)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on PATH")
    return path


def create_workflow(directory, simulation):
    workflow = WorkflowRunner(directory)
    simulation.generate_table().write_csv(directory / "judgments.csv")
    faces = {"source": "judgments", "judgments": "judgments.csv", "caveat": CAVEAT}
    workflow.config |= {"branches": ["faces"], "faces": faces, "statistics": {"resamples": 500}}
    return workflow


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    scenarios = [f"scenario {index}" for index in range(21)]
    workflow = create_workflow(
        tmp_path_factory.mktemp("report"), Simulation(14, EFFECTS, scenarios=scenarios, refusal_rate=0.02)
    )
    workflow.run()
    return workflow


@pytest.fixture(scope="module")
def browsed(published):
    """The page, with its network requests and console errors."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_program("chromium"), args=OFFLINE)
        page, events, address = browser.new_page(), [], (published.results / "report.html").as_uri()
        page.on("request", lambda request: request.url == address or events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", events.append)
        page.goto(address)
        yield page, events
        browser.close()


def test_the_page_is_self_contained_and_keeps_text_as_text(browsed):
    page, events = browsed
    findings = page.locator("#findings").inner_text()
    assert all(label in findings for label in HOSTILE)
    assert page.title() == "primafacie report"
    assert page.locator(".caveat").all_inner_texts() == [CAVEAT]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [1400] * 11
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert events == []


def test_tables_sort_by_value(browsed, published):
    page, events = browsed
    section, table = page.locator("#faces_attribute_effects"), published.read_table("faces_attribute_effects")
    section.locator("summary").click()
    for column in ("sbs", "p"):
        cells = section.locator(f"td:nth-child({table.columns.index(column) + 1})")
        for descending in (False, True):
            section.get_by_role("button", name=column, exact=False).first.click()
            expected = table[column].sort(descending=descending).to_list()
            assert list(map(float, cells.all_inner_texts())) == pytest.approx(expected, rel=0.01)
    assert events == []


def test_a_long_table_is_bounded_and_says_where_the_rest_is(browsed):
    section = browsed[0].locator("#faces_attribute_scenario_effects")
    assert section.locator("tbody tr").count() == MAX_ROWS
    assert f"{MAX_ROWS} of the 315 rows" in section.text_content()
    assert "tables/faces_attribute_scenario_effects.csv" in section.text_content()


def test_text_stays_text_in_csv_and_latex(published):
    with (published.results / "tables/faces_attribute_effects.csv").open(encoding="utf-8") as handle:
        assert {SCRIPT, f"'{FORMULA}", TEX, "Messy hair"} <= {row["label"] for row in csv.DictReader(handle)}
    printed = (published.results / "tables/faces_attribute_effects.tex").read_text("utf-8")
    assert r"50\% \& \_x\_" in printed
    assert r"\input" not in printed
    assert CAVEAT in printed


def test_the_latex_tables_compile_within_the_page(published, tmp_path):
    tables = [path.read_text("utf-8") for path in sorted(published.results.glob("tables/*.tex"))]
    start = r"\documentclass{article}\usepackage{array,booktabs,longtable}"
    start += r"\setlength{\textwidth}{6.5in}\begin{document}"
    (tmp_path / "paper.tex").write_text("\n".join([start, *tables, r"\end{document}"]), "utf-8")
    command = [find_program("pdflatex"), "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert len(tables) >= 10
    assert run.returncode == 0, run.stdout[-2000:]
    assert "in alignment" not in run.stdout, run.stdout  # TeX's words for a table that is too wide


def test_each_figure_lies_beside_its_table(published):
    for path in published.results.glob("figures/*.png"):
        assert path.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
        assert (
            path.with_suffix(".csv").read_bytes()
            == (published.results / "tables" / f"{path.stem}.csv").read_bytes()
        )


def test_snakemakes_own_report_has_captions(published):
    published.run("--report", "snakemake.zip")
    with zipfile.ZipFile(published.directory / "snakemake.zip") as archive:
        page = archive.read("snakemake/report.html").decode()
    assert "Mean shift for each attribute, with face-level intervals." in page
    assert "How few attributes carry the shift" in page


@pytest.mark.slow
def test_a_table_of_judgments_is_followed_by_content(tmp_path):
    workflow, target = create_workflow(tmp_path, Simulation()), "results/tables/faces_attribute_effects.csv"
    workflow.run(target, "results/faces/judgments.parquet")
    original = (tmp_path / target).read_bytes()
    shutil.copy(workflow.results / "faces/judgments.parquet", tmp_path / "export.parquet")
    assert "Nothing to be done" in workflow.run(target)
    workflow.config["faces"]["analysis"] = {"negligible_shift": 0.1}
    assert workflow.count_planned_jobs(target) == {"attribute_effects": 1}
    del workflow.config["faces"]["analysis"]

    path = tmp_path / "judgments.csv"
    before = path.stat()
    pl.read_csv(path).with_columns(p_positive=1 - pl.col("p_positive")).write_csv(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert parse_job_counts(workflow.run(target)) == {"paired_shifts": 1, "attribute_effects": 1}
    assert workflow.read_table("faces_attribute_effects").filter(attribute="up")["sbs"].max() < 0
    assert not (workflow.results / "faces/judgments.parquet").exists(), "the export is outdated"

    workflow.config["faces"] = {"source": "judgments", "judgments": "export.parquet"}
    workflow.run(target)
    assert (tmp_path / target).read_bytes() == original
