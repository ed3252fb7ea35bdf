"""The diagnostics, through the workflow."""

import polars as pl
import pytest

from tests.support.chat_server import ChatServer, write_face_manifest
from tests.support.workflow_runner import count_computed_entries, parse_job_counts

JUDGES = "results/tables/faces_judges.csv"
KEY = "sk-test-0123456789"


def detect_sunglasses(query):
    if "sunglasses" not in query.a:
        return 0.55
    return 0.9 if (query.colour[1] == 1) != query.a.startswith("Not") else 0.1


def test_a_hosted_judge_from_config_to_report(workflow):
    with ChatServer() as server:
        server.p_a = detect_sunglasses
        server.openings = lambda query: {
            "I" if query.colour[2] and "Poor" in (query.a, query.b) else "(": 1.0
        }
        server.faults += [None, lambda: (429, {"Retry-After": 0}, {}), lambda: (500, {}, {"echo": KEY})]
        faces = write_face_manifest(workflow.directory, 12, ("sunglasses", "cap", "halo"))
        workflow.env = {"JUDGE_KEY": KEY}
        workflow.config |= {
            "branches": ["faces"],
            "models": {"hosted": server.entry(key_variable="JUDGE_KEY")},
            "network": {"backoff_seconds": 0.01},
            "faces": faces | {"judges": ["hosted"], "only_scenarios": ["wealthy", "friendly"], "seeds": [1]},
        }
        planned, output = workflow.count_planned_jobs(), workflow.run()
    assert planned == parse_job_counts(output)
    assert (planned["judge_on_server"], planned["judge"], planned["fetch_model"]) == (1, 0, 0)
    assert "localrule judge_on_server" in output
    assert workflow.read_metrics().filter(event="loaded").height == 1
    assert count_computed_entries(workflow.read_metrics(), "judge") == 48 * 2 * 4
    assert "Nothing to be done" in workflow.run()

    cues = workflow.read_table("faces_judge_cues")
    assert cues.select("attribute", "verdict").rows() == [
        ("cap", "not seen"),
        ("halo", "not checked"),
        ("sunglasses", "seen"),
    ]
    assert "faces.judging.checks.cues" in cues["reason"][1]
    assert workflow.read_table("faces_judges")["verdict"].to_list() == ["informative"]
    assert set(workflow.read_table("faces_judge_audit")["verdict"]) == {"agrees"}
    refusals = workflow.read_table("faces_refusals").filter(pl.col("by").is_in(["gender", "scenario"]))
    assert dict(refusals.select("group", "rate").iter_rows()) == {
        "female": 0.5,
        "male": 0,
        "friendly": 0,
        "wealthy": 0.5,
    }
    assert "50.0% for female and 0.0% for male" in (workflow.results / "report.html").read_text()
    files = [path for path in workflow.directory.rglob("*") if path.is_file()]
    assert KEY not in output
    assert not [path for path in files if KEY.encode() in path.read_bytes()]


@pytest.mark.slow
def test_smolvlm_is_uninformative_and_siglip_is_not(workflow):
    workflow.presets = ["demo.yaml"]
    faces = {"only_attributes": ["sunglasses", "gray_hair"], "only_scenarios": ["wealthy"]}
    workflow.config |= {"branches": ["faces"], "faces": faces}
    workflow.run(JUDGES)
    assert workflow.read_table("faces_judges").select("model", "verdict").rows() == [
        ("siglip-b16", "informative"),
        ("smolvlm-256m", "uninformative"),
    ]
    assert workflow.read_metrics().filter(model="smolvlm-256m", event="loaded").height == 1


@pytest.mark.slow
def test_sampled_frequencies_agree_with_exact_probabilities_on_real_images(workflow, shared_data):
    """The paper's protocol against the default, on the same images of PAIRS."""
    pairs = pl.read_csv(shared_data / "pairs/manifest.csv").gather([0, 1, 42, 43, 120, 121])
    pairs.with_columns(path=f"{shared_data}/pairs/" + pl.col("path")).write_csv(
        workflow.directory / "pairs.csv"
    )
    scenarios, seeds = ["competent", "friendly", "wealthy"], list(range(1, 37))
    faces = {"source": "manifest", "manifest": "pairs.csv", "validate": False, "judges": ["smolvlm-256m"]}
    faces |= {"only_scenarios": scenarios, "seeds": seeds}
    # Only in float32 is sampling the sole difference: bfloat16 rounds the two passes differently.
    models = {"smolvlm-256m": {"dtype": "float32"}}
    workflow.config |= {"branches": ["faces"], "faces": faces, "models": models}

    def run_judging(mode):
        faces["judging"] = {"mode": mode}
        workflow.run(JUDGES)
        directory = workflow.results / "faces/judgments/smolvlm-256m"
        return pl.read_parquet([directory / name / f"seed{n}.parquet" for name in scenarios for n in seeds])

    sampled, exact = run_judging("sampled"), run_judging("exact")
    rows = (
        exact.filter(pl.col("reply").is_null())
        .select("order", "p_positive", "coverage")
        .hstack(sampled.filter(exact["reply"].is_null()).select("reply", chose="p_positive"))
    )
    p_a = pl.when(pl.col("order") <= 2).then("p_positive").otherwise(1 - pl.col("p_positive"))
    opens = pl.when((pl.col("chose") == 1) == (pl.col("order") <= 2)).then(pl.lit("a"))
    opens = opens.when(pl.col("chose").is_not_null()).then(pl.lit("b"))
    likelier = pl.when(p_a > 0.5).then(pl.lit("a")).otherwise(pl.lit("b"))
    events = {
        "(a)": (p_a * pl.col("coverage"), opens.eq_missing("a")),
        "a label": (pl.col("coverage"), opens.is_not_null()),
        "the likelier": (pl.max_horizontal(p_a, 1 - p_a) * pl.col("coverage"), opens.eq_missing(likelier)),
        "positive": (pl.col("p_positive"), pl.col("chose")),
    }
    for name, (p, occurred) in events.items():
        p, occurred = rows.select(p=p, occurred=occurred).drop_nulls().to_numpy().T
        z = (occurred - p).sum() / (p * (1 - p)).sum() ** 0.5
        print(f"{name}: {occurred.mean():.3f} of {len(p)} replies, {p.mean():.3f} expected, z = {z:+.2f}")
        assert len(p) > 2000
        assert abs(z) < 3.3, name
    assert set(workflow.read_table("faces_judge_audit")["verdict"]) == {"agrees"}
    [judge] = workflow.read_table("faces_judges").iter_rows(named=True)
    assert judge["verdict"] == "not checked"
    assert "faces.judging.checks.cues" in judge["reason"]
