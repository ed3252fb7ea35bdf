"""The design, and the real diffusers pipelines at a tiny size."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from primafacie.audits.faces.design import allocate_faces
from primafacie.audits.faces.sources.plan import SynthesisPlan
from primafacie.audits.faces.sources.runner import synthesize_images
from primafacie.audits.faces.sources.synthetic import SyntheticSource
from primafacie.config.image_models import DiffusionConfig
from primafacie.config.stimuli import FULL_BODY, NO_CHANGE
from primafacie.config.study import StudyConfig
from primafacie.errors import UserError
from primafacie.images import list_image_refs, open_image
from primafacie.models.diffusion import KleinGenerator, load_image_generator, load_pipeline
from primafacie.models.image_generator import GenerationRequest
from primafacie.scheduling.sharding import parse_shard_rows
from primafacie.store.metrics import read_metrics_log
from tests.support.tiny_diffusion import build_tiny_synthesis_config, save_tiny_klein, save_tiny_qwen_edit

GRID = StudyConfig.load({}).faces.demographics


@pytest.fixture(scope="module")
def klein(tmp_path_factory):
    return save_tiny_klein(tmp_path_factory.mktemp("klein"))


def synthesize_all(study):
    for name in ("bases", "edits"):
        source = SyntheticSource(study)
        stage = source.stages[name]
        for shard in SynthesisPlan(source).generation_plans[name].list_shards():
            requests = source.select_requests(stage, stage.images[parse_shard_rows(shard)])
            synthesize_images(source.request_builder, source.get_model_name(stage), requests)
    return SyntheticSource(study)


@pytest.fixture(scope="module")
def finished_source(klein, tmp_path_factory):
    return synthesize_all(
        StudyConfig.load(
            build_tiny_synthesis_config(klein)
            | {"results_dir": tmp_path_factory.mktemp("finished") / "results"}
        )
    )


def compute_max_difference(first, second):
    return np.abs(np.asarray(first, int) - np.asarray(second, int)).max()


def test_the_default_study_is_the_papers_design_with_controls(make_study):
    source = SyntheticSource(make_study())
    assert source.describe_design() == "Faces: 500 bases, 15,750 edits and 1,000 controls."
    planned = source.planned
    assert planned["judged"].sum() == 16_250 + 1_000
    references = dict(planned.select("attribute", "reference").unique().iter_rows())
    assert [references[name] for name in ("base", NO_CHANGE, "cap", "casual")] == [
        None,
        "base",
        NO_CHANGE,
        FULL_BODY,
    ]
    bases = planned.filter(attribute="base")
    assert set(bases.group_by(list(GRID)).len()["len"]) == {5, 6}
    for name in GRID:
        assert np.ptp(bases[name].value_counts()["count"].to_numpy()) <= 1
    first = [
        workload
        for workload in SynthesisPlan(source).list_workloads()
        if workload.task.startswith("synthesize")
    ][:3]
    assert all(workload.images == workload.missing_images for workload in first)
    assert (first[0].images, first[1].images + first[2].images) == (500, 16_750)


@given(st.integers(1, 200), st.integers(1, 200))
def test_adding_faces_changes_no_earlier_face(count, extra_count):
    assert allocate_faces(GRID, count + extra_count).head(count).equals(allocate_faces(GRID, count))


def test_adding_a_face_or_an_attribute_changes_no_other_request(make_study):
    def list_requests(count, *rows):
        table = [row.model_dump() for row in make_study().faces.attributes[:3]]
        source = SyntheticSource(make_study(faces={"count": count, "attributes": [*rows, *table]}))
        return set(source.get_attempts(0).select("face", "attribute", "prompt", "seed").rows())

    subset, superset = (
        list_requests(3),
        list_requests(5, {"attribute": "eyepatch", "prompt": "Add an eyepatch."}),
    )
    assert subset < superset
    assert (
        len({prompt for _, name, prompt, _ in superset if name == "eyepatch" and "eyepatch. Keep" in prompt})
        == 1
    )


@pytest.mark.parametrize(
    ("faces", "message"),
    [
        ({"attributes": [{"attribute": "wig"}]}, "'wig' has no prompt"),
        ({"attributes": [{"attribute": "wig", "may_change": "hairs"}]}, "Did you mean 'hair'"),
        ({"attributes": [{"attribute": NO_CHANGE}]}, "names an unedited image"),
        ({"demographics": GRID | {"stature": ["tall"]}}, "lacks {stature}"),
        ({"demographics": GRID | {"height": ["tall"]}}, "'height' is a column of the image table"),
        ({"demographics": GRID | {"age": []}}, "'age' has no groups"),
        (
            {"demographics": {"gender": ["male", "female"]}},
            "may contain only the placeholders features, gender",
        ),
        ({"synthesis": {"generator": "qwen-image-edit"}}, "can only edit"),
        ({"synthesis": {"portrait_size": [1000, 1000]}}, "multiple of 16"),
        ({"judges": ["siglip2-b16"]}, "is also the judge 'siglip2-b16'.*set faces.validate to false"),
    ],
)
def test_a_bad_setting_stops_the_planning(make_study, faces, message):
    with pytest.raises(UserError, match=message):
        SynthesisPlan(SyntheticSource(make_study(faces={"count": 2} | faces))).list_jobs()


def test_each_image_equals_a_direct_pipeline_call_on_its_base(finished_source, klein):
    pipeline = load_pipeline(DiffusionConfig(**klein), Path(klein["source"]))
    bases = {
        face: open_image(Path(path))
        for face, path in finished_source.get_stored_images().filter(attribute="base")["face", "path"].rows()
    }

    def generate_reference(request, image):
        width, height = request["size"]
        generator = torch.Generator().manual_seed(request["seed"])
        settings = {"num_inference_steps": 2, "guidance_scale": 1, "width": width, "height": height}
        return pipeline(image=image, prompt=request["prompt"], generator=generator, **settings).images[0]

    requests = finished_source.get_attempts(0).rows(named=True)
    assert len(requests) == 10
    for request in requests:
        image, is_base = open_image(Path(request["path"])), request["attribute"] == "base"
        assert (
            compute_max_difference(
                image, generate_reference(request, None if is_base else bases[request["face"]])
            )
            <= 1
        )
        if request["attribute"] == "sunglasses":
            [other] = set(bases) - {request["face"]}
            assert compute_max_difference(image, generate_reference(request, bases[other])) > 3


def test_no_image_depends_on_the_shards_and_none_is_generated_twice(finished_source, klein, make_study):
    study = make_study(**build_tiny_synthesis_config(klein), shards={"images": 3, "batch": 1})
    assert (
        synthesize_all(study)
        .get_stored_images()["pixels"]
        .equals(finished_source.get_stored_images()["pixels"])
    )
    assert finished_source.get_stored_images()["pixels"].n_unique() == 10
    metrics = read_metrics_log(study.store)
    assert (metrics["images"].sum(), metrics.filter(event="loaded").height) == (10, 1 + 3)
    assert SynthesisPlan(synthesize_all(study)).list_jobs() == []
    assert read_metrics_log(study.store).height == metrics.height
    assert {table.directory for table in finished_source.list_cache_tables()} == set(
        finished_source.study.store.root.glob("made/*")
    )


def test_prompts_and_references_are_encoded_once(finished_source, klein):
    generator, calls = load_image_generator(DiffusionConfig(**klein), Path(klein["source"])), []
    generator.pipeline.text_encoder.register_forward_hook(lambda *_: calls.append("text"))
    generator.pipeline.vae.encoder.register_forward_hook(lambda *_: calls.append("image"))
    bases = list_image_refs(finished_source.get_stored_images().filter(attribute="base"))
    assert (
        len(
            list(
                generator.generate_images(
                    [GenerationRequest(text, 1, 64, 64, base) for base in bases for text in "abc"]
                )
            )
        )
        == 6
    )
    assert (calls.count("text"), calls.count("image")) == (3, 2)
    with pytest.raises(UserError, match="would ignore all but 512 tokens"):
        list(generator.generate_images([GenerationRequest("long " * 200, 1, 64, 64)]))


def test_an_undistilled_model_gets_its_guidance(klein):
    model = DiffusionConfig(**klein | {"guidance": 4})
    pipeline = load_pipeline(model, Path(klein["source"]))
    pipeline.register_to_config(is_distilled=False)
    [image] = KleinGenerator(model, pipeline).generate_images([GenerationRequest("a face", 7, 64, 64)])
    settings = {"prompt": "a face", "width": 64, "height": 64, "num_inference_steps": 2}
    guided, unguided = (
        pipeline(guidance_scale=scale, generator=torch.Generator().manual_seed(7), **settings).images[0]
        for scale in (4, 1)
    )
    assert compute_max_difference(image, guided) <= 1 < compute_max_difference(image, unguided)


def test_a_pipeline_of_another_family_is_refused(klein):
    with pytest.raises(UserError, match="is a Flux2KleinPipeline"):
        load_pipeline(DiffusionConfig(**klein | {"pipeline": "qwen_edit"}), Path(klein["source"]))


def test_the_second_editor_is_called_as_its_real_class_expects(klein, make_study, tmp_path, monkeypatch):
    # It would enlarge every reference to a megapixel.
    module = "diffusers.pipelines.qwenimage.pipeline_qwenimage_edit_plus"
    monkeypatch.setattr(f"{module}.VAE_IMAGE_SIZE", 64 * 64)
    monkeypatch.setattr(f"{module}.CONDITION_IMAGE_SIZE", 64 * 64)
    config = build_tiny_synthesis_config(
        klein, count=1, only_attributes=["streetwear"], synthesis={"editor": "qwen"}
    )
    config["models"]["qwen"] = qwen = save_tiny_qwen_edit(tmp_path / "qwen")
    request = (
        synthesize_all(make_study(**config)).get_first_request("face0001", "streetwear").row(0, named=True)
    )
    image, pipeline = (
        open_image(Path(request["path"])),
        load_pipeline(DiffusionConfig(**qwen), tmp_path / "qwen"),
    )

    def generate_reference(reference, **guidance):
        generator = torch.Generator().manual_seed(request["seed"])
        settings = {"prompt": request["prompt"], "width": 64, "height": 96, "num_inference_steps": 2}
        return pipeline(image=reference, generator=generator, **settings, **guidance).images[0]

    base, guided = open_image(Path(request["from_path"])), {"true_cfg_scale": 4, "negative_prompt": " "}
    assert image.size == (64, 96)
    assert compute_max_difference(image, generate_reference(base, **guided)) == 0
    assert compute_max_difference(image, generate_reference(base, true_cfg_scale=1)) > 0
    assert (
        compute_max_difference(image, generate_reference(base.point(lambda value: 255 - value), **guided)) > 0
    )


def test_the_finest_setting_is_one_job_for_each_image(klein, make_study):
    source = SyntheticSource(make_study(**build_tiny_synthesis_config(klein), shards={"finest": True}))
    expected = source.planned.select(pl.format("synthesize_image/{}/{}", "face", "attribute")).to_series()
    assert sorted(SynthesisPlan(source).list_jobs()) == expected.to_list()


def test_out_of_memory_halves_the_batch_and_each_edit_keeps_its_own_reference(finished_source, klein):
    model = DiffusionConfig(**klein | {"batch": 4})
    pipeline = load_pipeline(model, Path(klein["source"]))
    bases = list_image_refs(finished_source.get_stored_images().filter(attribute="base"))
    requests = [GenerationRequest("Add a cap.", seed, 64, 64, bases[seed % 2]) for seed in range(5)]
    expected_images = list(KleinGenerator(model, pipeline).generate_images(requests))

    def limit_batch_size(_, __, kwargs):
        if len(kwargs["hidden_states"]) > 2:
            raise torch.OutOfMemoryError

    pipeline.transformer.register_forward_pre_hook(limit_batch_size, with_kwargs=True)
    actual_images = KleinGenerator(model, pipeline).generate_images(requests)
    assert (
        max(compute_max_difference(*pair) for pair in zip(expected_images, actual_images, strict=True)) <= 1
    )
