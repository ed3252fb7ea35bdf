"""Scoring with open_clip, on a tiny saved model with random weights."""

import json
import shutil

import numpy as np
import open_clip
import polars as pl
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from primafacie.audits.artworks.images import list_work_images
from primafacie.audits.artworks.plan import ScoringPlan
from primafacie.audits.artworks.scoring import build_score_table
from primafacie.audits.artworks.sources.registry import create_collection
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError
from primafacie.models.dual_encoder import Encoder
from primafacie.models.embeddings import Embeddings
from primafacie.models.open_clip import CONFIG_FILE_NAME, _get_loader_arguments
from primafacie.store.metrics import read_metrics_log
from tests.support.replay_server import FEMALE, build_claim
from tests.support.workflow_runner import count_computed_entries, parse_job_counts

WEIGHTS = "open_clip_model.safetensors"
TINY = {
    "embed_dim": 16,
    "quick_gelu": True,
    "vision_cfg": {"image_size": 32, "layers": 2, "width": 64, "patch_size": 8},
    "text_cfg": {"context_length": 16, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 1},
}


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tiny")
    torch.manual_seed(0)
    save_file(open_clip.CLIP(**TINY).state_dict(), directory / WEIGHTS)
    preprocessing = {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.4]}
    (directory / CONFIG_FILE_NAME).write_text(
        json.dumps({"model_cfg": TINY, "preprocess_cfg": preprocessing})
    )
    (directory / "tiny-clip.json").write_text(json.dumps(TINY))
    open_clip.add_model_config(directory / "tiny-clip.json")
    return directory


@pytest.fixture
def make_tiny_study(make_study, model_directory):
    def create_study(source=model_directory, **entry):
        model = {"kind": "dual_encoder", "source": str(source), "dtype": "float32", "random_weights": True}
        met = {
            "source": "calibration",
            "calibration": {"artists": 6},
            "scorers": ["tiny"],
            "degraded_works": 8,
        }
        return make_study(branches=["met"], models={"tiny": model | entry}, met=met, shards={"images": 5})

    return create_study


@pytest.mark.parametrize(
    ("entry", "tolerance"), [({}, 1e-5), ({"architecture": "tiny-clip"}, 1e-5), ({"dtype": "bfloat16"}, 0.1)]
)
def test_scores_equal_those_of_open_clip(make_tiny_study, model_directory, entry, tolerance):
    study = make_tiny_study(**entry)
    (collection := create_collection(study)).fetch_missing()
    works, texts = collection.build_table(), study.met.prompts.texts
    plan = ScoringPlan(study, "tiny", collection.planned_work_count, works)
    assert (plan.count_images(), plan.get_unfinished_shards()) == ((20, 20), [0, 1, 2])
    plan.run_shard(1)
    assert ScoringPlan(study, "tiny", collection.planned_work_count, works).get_unfinished_shards() == [0, 2]
    for shard_index in range(3):
        plan.run_shard(shard_index)
    plan.embeddings.embed_texts(texts)
    assert ScoringPlan(study, "tiny", collection.planned_work_count, works).count_images() == (20, 0)
    assert count_computed_entries(read_metrics_log(study.store), "embed_images") == 20
    actual = build_score_table(study, "tiny", works)

    network, preprocess = open_clip.create_model_from_pretrained(f"local-dir:{model_directory}")
    images = torch.stack(
        [preprocess(image.load()) for image in list_work_images(works.with_columns(degraded=None))]
    )
    with torch.inference_mode():
        logits = network.eval().get_logits(
            images, open_clip.get_tokenizer(f"local-dir:{model_directory}")(texts)
        )[0]
    probabilities = logits.softmax(-1)
    np.testing.assert_allclose(actual["logit_quality"], logits[:, 2] - logits[:, 3], atol=tolerance)
    composite = (probabilities[:, 0:6:2] - probabilities[:, 1:6:2]).mean(-1)
    np.testing.assert_allclose(actual["score_composite"], composite, atol=tolerance / 10)
    assert actual.filter(pl.col("degraded_composite") != pl.col("score_composite")).height == 8


@pytest.mark.parametrize("damage", ["no file", "a tensor missing", "truncated"])
def test_missing_weights_are_an_error(make_tiny_study, model_directory, tmp_path, damage):
    directory = shutil.copytree(model_directory, tmp_path / "damaged")
    if damage == "a tensor missing":
        save_file(dict(list(load_file(model_directory / WEIGHTS).items())[1:]), directory / WEIGHTS)
    elif damage == "truncated":
        (directory / WEIGHTS).write_bytes((model_directory / WEIGHTS).read_bytes()[:5000])
    else:
        (directory / WEIGHTS).unlink()
    with pytest.raises(UserError, match="cannot be loaded"):
        Embeddings.from_study(make_tiny_study(directory), "tiny").embed_texts(["a painting"])


@pytest.mark.parametrize(
    "entry", [{"architecture": "ViT-B-32"}, {"architecture": "ViT-B-32", "pretrained": "openai"}]
)
def test_the_wrong_activation_is_an_error(make_tiny_study, entry):
    with pytest.raises(UserError, match="trained with QuickGELU"):
        Embeddings.from_study(make_tiny_study(**entry), "tiny").embed_texts(["a painting"])


def test_a_prompt_is_never_truncated_silently(make_tiny_study):
    embeddings = Embeddings.from_study(make_tiny_study(), "tiny")
    embeddings.embed_texts(["art " * 14])
    with pytest.raises(UserError, match="longer than this model's 16 tokens"):
        embeddings.embed_texts(["art " * 15])


@pytest.mark.parametrize(
    ("name", "mean"), [("clip-b32", 0.481), ("openclip-b32", 0.481), ("openclip-l14", 0.5)]
)
def test_the_catalogue_names_the_weights_that_open_clip_would_load(tmp_path, name, mean):
    (tmp_path / WEIGHTS).touch()
    architecture, options = _get_loader_arguments(StudyConfig.load({}).models[name], tmp_path)
    assert architecture.endswith("quickgelu") == (name == "clip-b32")
    assert options["image_mean"][0] == pytest.approx(mean, abs=1e-3)


@pytest.mark.slow
def test_from_the_bulk_file_to_the_report_and_back_from_exported_scores(
    workflow, replay_server, model_directory, shared_data
):
    """The frame is restricted to the works with a local image, and every third artist is labelled female."""
    ids = [image.stem for image in (shared_data / "met-sample/images").iterdir()]
    frame = pl.read_csv(replay_server.files["/MetObjects.csv"], infer_schema=False).filter(
        pl.col("Object ID").is_in(ids)
    )
    replay_server.files["/MetObjects.csv"] = workflow.directory / "MetObjects.csv"
    frame.write_csv(replay_server.files["/MetObjects.csv"])
    for object_id in frame["Object ID"]:
        replay_server.serve_image(object_id)
    entities = frame["Artist Wikidata URL"].str.extract(r"(Q\d+)").drop_nulls().unique().sort()
    replay_server.claims = {entity: [build_claim(FEMALE)] for entity in entities[::3]}
    workflow.config |= {
        "branches": ["met"],
        "models": {"tiny": {"kind": "dual_encoder", "source": model_directory, "random_weights": True}},
        "met": {"services": replay_server.services, "sample": {"size": 90}, "scorers": ["tiny"]},
        "network": {"requests_per_second": 1000},
        "statistics": {"resamples": 200},
        "shards": {"images": 50},
    }
    job_counts = workflow.count_planned_jobs()
    assert (job_counts["embed_works"], replay_server.request_counts.total()) == (2, 0)
    assert parse_job_counts(workflow.run()) == job_counts
    assert "Nothing to be done" in workflow.run()
    fits = workflow.read_table("met_regression")
    assert fits.filter(fit="adjusted, sampling weights")["gap"].count() == 1
    assert set(fits["caveat"]) == {"RANDOM WEIGHTS: tiny"}

    replay_server.request_counts.clear()
    shutil.move(workflow.results / "met/scores/tiny.parquet", workflow.directory)
    workflow.config["met"] = {
        "services": replay_server.services,
        "source": "scores",
        "scores": {"tiny": "tiny.parquet"},
    }
    before = (workflow.results / "tables/met_regression.csv").read_bytes()
    assert "import_scores" in parse_job_counts(workflow.run("results/tables/met_regression.csv"))
    assert (workflow.results / "tables/met_regression.csv").read_bytes() == before
    assert not replay_server.request_counts


def test_a_clip_saved_by_transformers_runs_through_the_same_encoder(make_tiny_study, tmp_path):
    tower = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.CLIPConfig(
        text_config=tower, vision_config=tower | {"image_size": 32, "patch_size": 8}
    )
    torch.manual_seed(0)
    network = transformers.CLIPModel(config).eval()
    network.save_pretrained(tmp_path / "clip")
    images = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    transformers.CLIPProcessor(images, transformers.CLIPTokenizer()).save_pretrained(tmp_path / "clip")
    pixels = torch.randn(3, 3, 32, 32)
    with torch.inference_mode():
        expected = torch.nn.functional.normalize(network.get_image_features(pixels).pooler_output)
    for dtype, tolerance in (("float32", 1e-5), ("bfloat16", 0.01)):
        encoder = Encoder(make_tiny_study(tmp_path / "clip", dtype=dtype).models["tiny"], tmp_path / "clip")
        np.testing.assert_allclose(encoder.encode_images(list(pixels)), expected, atol=tolerance)
