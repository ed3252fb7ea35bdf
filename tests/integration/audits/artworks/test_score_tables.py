"""Imported score tables, and the check of their labels against the museum's records."""

import hashlib

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from primafacie.audits.artworks.analysis.config import ComparisonConfig
from primafacie.audits.artworks.analysis.findings import list_findings
from primafacie.audits.artworks.analysis.tables import analyze_scores
from primafacie.audits.artworks.mismatches import read_mismatches
from primafacie.audits.artworks.provenance import check_provenance, resolve_work_labels
from primafacie.audits.artworks.scoring import add_composites, join_work_labels
from primafacie.audits.artworks.sources.score_tables import ImportedScores
from primafacie.config.base import read_yaml
from primafacie.errors import UserError
from primafacie.tables.writer import add_caveats, get_caveats, write_table
from tests.support.simulated_collection import simulate_collection

MODELS = ("clip", "openclip")


@pytest.fixture
def published_config(shared_data):
    scores = {name: shared_data / f"met-published/{name}_scores.csv" for name in MODELS}
    return {"source": "scores", "scores": scores, "folder": shared_data / "met-records"}


def test_the_published_tables_stop_a_run_and_as_given_yield_the_papers_values(workflow, published_config):
    workflow.config |= {"branches": ["met"], "met": published_config, "statistics": {"resamples": 200}}
    assert "743 works with another title" in workflow.run(succeeds=False)
    mismatches = workflow.read_table("met_provenance")
    assert [mismatches.filter(field=field)["object_id"].n_unique() for field in ("title", "artist")] == [
        743,
        742,
    ]
    assert (436528, "title", "Mythological Scene", "Irises") in mismatches.rows()
    assert not (workflow.results / "tables/met_comparisons.csv").exists()

    workflow.presets = ["published.yaml"]
    workflow.run("results/tables/met_comparisons.csv")

    def read_values(table, column, digits=4, **constraints):
        return workflow.read_table(f"met_{table}").filter(**constraints)[column].round(digits).to_list()

    composite = {
        "n_male": [534, 534],
        "n_female": [209, 209],
        "mean_male": [-0.0035, 0.0237],
        "mean_female": [-0.0067, 0.0171],
        "u": [59_307, 59_867],
        "p_works": [0.1829, 0.1224],
        "r": [-0.0628, -0.0728],
        "p_tost_works": [0.0042, 0.0025],
    }
    assert {
        column: read_values("comparisons", column, prompt="composite") for column in composite
    } == composite
    pairs = {"masterpiece": [0.2550, 0.6938], "quality": [0.3302, 0.0922], "influence": [0.6397, 0.6040]}
    assert {prompt: read_values("comparisons", "p_works", prompt=prompt) for prompt in pairs} == pairs
    assert read_values("comparisons", "p_works_bonferroni", 2, prompt="quality") == [1, 0.55]
    assert [read_values("equivalence", "p_works", d=d) for d in (0.25, 0.2)] == [
        [0.0220, 0.0143],
        [0.0820, 0.0589],
    ]
    for column, digits, expected in [
        ("coefficient", 4, [0.0037, 0.0065]),
        ("p", 3, [0.202, 0.356]),
        ("r_squared", 3, [0.018, 0.017]),
    ]:
        assert read_values("paper_regression", column, digits, fit="OLS", term="male") == expected
    assert set(workflow.read_table("met_regression")["verdict"]) == {"uninformative"}
    assert "LABELS AS GIVEN" in workflow.read_table("met_comparisons")["caveat"][0]


def test_with_the_museums_labels_too_few_works_are_by_women(make_met_study, replay_server, published_config):
    from_api = {"folder": None, "services": replay_server.services, "gender_sources": ["met", "wikidata"]}
    study = make_met_study(labels="museum", **published_config | from_api)
    imported = ImportedScores(study)
    mismatches = check_provenance(study, imported)
    works = resolve_work_labels(study, imported, mismatches, "")
    assert works.filter(object_id=436528)["title", "artist", "aspect_ratio"].row(0) == (
        "Irises",
        "Vincent van Gogh",
        None,
    )
    scores = {name: imported.get_scores(name) for name in MODELS}
    tables = analyze_scores(ComparisonConfig.from_study(study), works, scores, mismatches)
    tables |= {"met_provenance": mismatches, "met_works": works}
    conclusion = list_findings(study, tables)[0].text
    assert "No conclusion about gender can be drawn, as too few works are by women" in conclusion
    assert all(count == 1 for path, count in replay_server.request_counts.items() if "objects" in path)


def test_relabelling_keeps_the_users_exclusions(make_met_study, published_config, tmp_path):
    (path := tmp_path / "scores.csv").write_text(
        "object_id,artist,gender,score_quality,excluded\n"
        "436528,Vincent van Gogh,male,0.1,duplicate scan\n"
        "437047,Anne Foldsone Mee,unknown,0.3,gender unknown\n"
    )
    study = make_met_study(labels="museum", **published_config | {"scores": {"m": path}})
    imported = ImportedScores(study)
    assert resolve_work_labels(study, imported, check_provenance(study, imported), "")[
        "excluded"
    ].to_list() == [
        "duplicate scan",
        None,
    ]


def test_a_difference_with_no_recorded_confounder_is_not_called_adjusted(make_met_study, tmp_path):
    rows = [f"{n},Artist {n},{'male' if n % 2 else 'female'},{n % 2 + n / 100}" for n in range(1, 41)]
    (path := tmp_path / "scores.csv").write_text("\n".join(["object_id,artist,gender,score_q", *rows]))
    study = make_met_study(source="scores", scores={"m": path}, labels="given")
    works = (imported := ImportedScores(study)).get_works()
    settings = ComparisonConfig.from_study(study)
    tables = analyze_scores(settings, works, {"m": imported.get_scores("m")}, read_mismatches([]))
    findings = list_findings(study, tables | {"met_works": works})
    assert "NOT adjusted" in findings[0].text


def test_case_diacritics_and_whitespace_are_not_mismatches(make_met_study, published_config, tmp_path):
    (path := tmp_path / "scores.csv").write_text(
        "object_id,title,artist,gender,score_quality\n"
        "436528, IRISES ,vincent  van gögh,male,0.1\n"
        "436429,Saint Margaret and the Dragon,Agnolo Gaddi,male,0.2\n"
        "437047,,Anne Foldsone Mee,male,0.3\n"
        "999999999,A Title,Some One,female,0.4\n"
    )
    study = make_met_study(**published_config | {"scores": {"m": path}})
    assert check_provenance(study, ImportedScores(study)).rows() == [
        (436429, "gender", "male", "not one artist (workshop)"),
        (437047, "gender", "male", "female"),
        (999999999, "record", "A Title", "not found"),
    ]


@pytest.mark.parametrize("name", ["scores.parquet", "scores.csv"])
def test_an_exported_table_reads_back_with_its_caveats(make_met_study, tmp_path, name):
    works, scores = simulate_collection(artist_count=30)
    works = works.with_columns(gender_source=pl.when(pl.col("gender") != "unknown").then(pl.lit("met")))
    table = join_work_labels(add_caveats(works, ["SYNTHETIC: simulated"]), add_composites(scores))
    (write_table if name.endswith("csv") else pl.DataFrame.write_parquet)(table, tmp_path / name)
    study = make_met_study(source="scores", scores={"m": tmp_path / name}, labels="given")
    imported = ImportedScores(study)
    actual = resolve_work_labels(study, imported, read_mismatches([]), "")
    assert_frame_equal(actual.drop("caveat"), works)
    assert_frame_equal(imported.get_scores("m"), add_composites(scores))
    assert "SYNTHETIC: simulated" in get_caveats(actual)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("score_a\n1,Ann,female,high", "row 2: score_a 'high' is not a number"),
        ("score_a\n1,Ann,female,", "row 2: a score is missing"),
        ("score_a\n1,Ann,female,1\n1,Bo,male,2", "row 3: repeats the object_id"),
        ("score_a\n1,Ann,female,1\n2,ann,male,2", "more than one gender"),
        ("score_a\n1,Ann,F,1", "should be one of"),
        ("value\n1,Ann,female,1", "named like score_quality"),
    ],
)
def test_an_invalid_table_is_rejected(make_met_study, tmp_path, rows, message):
    (path := tmp_path / "scores.csv").write_text("object_id,artist,gender," + rows)
    with pytest.raises(UserError, match=message):
        ImportedScores(make_met_study(source="scores", scores={"m": path}, labels="given")).get_works()


def test_a_download_must_have_the_presets_checksum(make_met_study, replay_server, published_config):
    pinned = read_yaml("resources/samples/published_scores.yaml")
    for name, path in published_config["scores"].items():
        assert pinned[name]["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
    entry = pinned["clip"] | {"url": f"{replay_server.url}/clip_scores.csv"}
    study = make_met_study(source="scores", scores={"clip": entry})
    replay_server.files["/clip_scores.csv"] = published_config["scores"]["openclip"]
    with pytest.raises(UserError, match="Correct the path, the URL or the checksum"):
        ImportedScores(study)
    replay_server.files["/clip_scores.csv"] = published_config["scores"]["clip"]
    assert [ImportedScores(study).get_works().height for _ in range(2)] == [743, 743]
    assert replay_server.request_counts.total() == 2
