"""Computes the cache keys and derived seeds of every kind of stored value.

`cache_keys.json` holds the values of release 0.2.0. A rename changes this file, never that one.
"""

import json

import polars as pl
from PIL import Image

from primafacie.audits.artworks import sampling as artwork_sampling
from primafacie.audits.artworks.attribution import wikidata
from primafacie.audits.artworks.images import add_degraded_keys
from primafacie.audits.artworks.sources.registry import create_collection
from primafacie.audits.artworks.sources.score_tables import open_download_cache
from primafacie.audits.faces import check_sampling
from primafacie.audits.faces.questions import build_question_variants
from primafacie.audits.faces.rotation import assign_orders
from primafacie.audits.faces.sources.dataset import build_unjudged_study
from primafacie.audits.faces.sources.registry import create_image_source
from primafacie.audits.faces.sources.requests import RequestBuilder
from primafacie.audits.faces.trials import create_judge_context
from primafacie.audits.faces.validation.cache import MeasurementCache
from primafacie.config.study import StudyConfig
from primafacie.images import compute_pixel_digest
from primafacie.judging import cache
from primafacie.judging.runner import derive_reply_seed
from primafacie.models import weights
from primafacie.models.embeddings import Embeddings
from primafacie.store.images import ImageCache

IMAGE = Image.frombytes("RGB", (4, 2), bytes(range(24)))
SERVER = {"kind": "server", "source": "hosted-model", "url": "http://localhost:8000/v1"}
JUDGES = {
    "transformers": {"source": "example/chat", "processor": {"do_image_splitting": False}},
    "vllm": {"source": "example/chat", "engine": "vllm", "vllm": {"max_num_seqs": 8, "quantization": "fp8"}},
    "server": SERVER,
    "server-revision": SERVER | {"revision": "2026-01", "top_logprobs": 5, "options": {"top_p": 1}},
    "server-sampled": SERVER | {"logprobs": False},
    "dual-encoder": {"kind": "dual_encoder", "source": "example/encoder"},
}
CATALOGUE_JUDGES = (
    *("gemma-3-12b", "gemma-4-e4b", "llava-1.6-7b", "qwen3-vl-8b", "pixtral-12b", "internvl3.5-8b"),
    *("smolvlm-256m", "siglip-b16"),
)


def load_study(directory, **config):
    """Return a study whose hub models are pinned to a fixed commit."""
    study = StudyConfig.load(
        {"results_dir": directory / "results", "store_dir": directory / "store"} | config
    )
    for model in study.models.values():
        if model.is_on_hub:
            path = weights.get_pin_path(study.store, model)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps({"commit": "c" * 40, "files": []}))
    return study


def describe_table(table):
    columns = {name: str(dtype) for name, dtype in table.schema.items()}
    return {"directory": "/".join(table.directory.parts[-2:]), "keys": table.keys, "columns": columns}


def compute_first_edit_keys(study):
    builder = RequestBuilder(study)
    bases = builder.build_base_requests().with_columns(pixels=pl.lit("0"))
    edits = builder.design.filter(pl.col("attribute") != "base").unique("attribute", keep="first")
    return dict(builder.build_edit_requests(edits, bases, 0)["attribute", "recipe"].rows())


def compute_synthesis_keys(directory):
    faces = {"count": 3, "only_attributes": ["sunglasses"]}
    builder = RequestBuilder(load_study(directory, faces=faces))
    bases = builder.build_base_requests().with_columns(pixels=pl.lit(compute_pixel_digest(IMAGE)))
    edits = builder.design.filter(pl.col("attribute") != "base")
    columns = ["face", "attribute", "seed", "recipe"]
    full_study = load_study(directory)
    all_bases = RequestBuilder(full_study).build_base_requests()
    return {
        "tables": {
            name: describe_table(builder.get_image_cache(name).table)
            for name in ("flux2-klein-4b", "qwen-image-edit")
        },
        "bases": bases[columns].rows(),
        "edits": [
            sorted(builder.build_edit_requests(edits, bases, attempt)[columns].rows()) for attempt in (0, 1)
        ],
        "full_study_bases": all_bases[columns].gather_every(50).rows(),
        "full_study_edits": compute_first_edit_keys(build_unjudged_study(full_study))
        | compute_first_edit_keys(full_study),
    }


def compute_image_keys(directory):
    study = load_study(
        directory,
        faces={"source": "illustrate", "count": 2, "only_attributes": ["sunglasses"], "validate": False},
        met={"source": "calibration", "calibration": {"artists": 2, "works_per_artist": 2}},
    )
    portraits, calibration = create_image_source(study), create_collection(study)
    works = pl.DataFrame({"object_id": range(1, 7), "pixels": list("abcdef")})
    return {
        "pixels": compute_pixel_digest(IMAGE),
        "file": ImageCache(study.store, {}).save("key", b"P6 1 1 255 abc")["file"].item(),
        "portrait_table": describe_table(portraits.image_cache.table),
        "portraits": portraits.planned["recipe"].to_list(),
        "calibration_table": describe_table(calibration.image_cache.table),
        "calibration_works": calibration.catalogue["recipe"].to_list(),
        "degraded": add_degraded_keys(works, study.met)["degraded"].to_list(),
    }


def compute_validation_keys(directory):
    keys = {}
    for source in ("synthesize", "illustrate"):
        measurements = MeasurementCache(load_study(directory, faces={"source": source}))
        keys[source] = [describe_table(table) for table in measurements.list_cache_tables()]
    return keys | {"captions": sorted(measurements.captions)}


def compute_judge_keys(directory):
    model_directory = directory / "model"
    model_directory.mkdir()
    for name in ("config.json", "model.safetensors", "tokenizer.json"):
        (model_directory / name).write_text(json.dumps({"name": name}))
    models = JUDGES | {"local": {"source": str(model_directory)}}
    study = load_study(directory, models=models)
    return {
        "tables": {
            judge: [
                describe_table(get_table(create_judge_context(study, judge)))["directory"]
                for get_table in (cache.get_label_table, cache.get_reply_table)
            ]
            for judge in (*models, *CATALOGUE_JUDGES)
        },
        "answer_table": describe_table(cache.get_label_table(create_judge_context(study, "transformers"))),
        "reply_table": describe_table(cache.get_reply_table(create_judge_context(study, "transformers"))),
        "pin": weights.get_pin_path(study.store, study.models["transformers"]).name,
    }


def compute_search_keys(directory):
    study = load_study(directory, models=JUDGES)
    return describe_table(cache.get_answer_table(create_judge_context(study, "transformers")))


def compute_question_keys(directory):
    study = load_study(directory, faces={"judging": {"orders_per_face": 2, "checks": {"cue_faces": 2}}})
    faces, scenario = study.faces, study.faces.scenarios[0]
    names = [f"face{index:04}" for index in range(1, 31)]
    images = pl.DataFrame(
        [
            (face, attribute, None if attribute == "base" else "base", True)
            for face in names
            for attribute in ("base", "sunglasses")
        ],
        {"face": pl.String, "attribute": pl.String, "reference": pl.String, "judged": pl.Boolean},
        orient="row",
    )
    keys = {
        judge: {
            row.scenario: [
                variant.question.key
                for variant in build_question_variants(faces.question, row, study.models[judge])
            ]
            for row in faces.scenarios[:: 1 if judge == "siglip-b16" else 6]
        }
        for judge in ("smolvlm-256m", "siglip-b16")
    }
    question = build_question_variants(faces.question, scenario, study.models["smolvlm-256m"])[0].question
    cue_variants = check_sampling.build_cue_variants(study, "smolvlm-256m", images)["sunglasses"]
    return keys | {
        "reply_seeds": [
            derive_reply_seed(compute_pixel_digest(IMAGE), question, seed) for seed in faces.seeds
        ],
        "rotation": assign_orders(faces, scenario, names[:6]).rows(),
        "cue_questions": [variant.question.key for variant in cue_variants],
        "cue_images": sorted(check_sampling.select_cue_images(study, images)["face", "attribute"].rows()),
        "consistency_images": check_sampling.select_consistency_images(study, images)[
            "face", "attribute"
        ].rows(),
    }


def compute_embedding_keys(directory):
    study = load_study(directory)
    models = {
        name: Embeddings.from_study(study, name)
        for name in ("clip-b32", "openclip-b32", "openclip-l14", "siglip-b16")
    }
    return {
        "tables": {
            name: [describe_table(embeddings.images), describe_table(embeddings.texts)]
            for name, embeddings in models.items()
        },
        "texts": study.met.prompts.texts,
    }


def compute_download_keys(directory):
    study = load_study(directory)
    tables = [
        *create_collection(study).get_cache_tables(),
        open_download_cache(study.store).table,
        wikidata.open_claims_table(study),
    ]
    object_ids = pl.Series([1, 2, 436535])
    return {
        "tables": [describe_table(table) for table in tables],
        "record_urls": create_collection(study).api._find_records(object_ids)["url"].to_list(),
        "sort_keys": {
            salt: artwork_sampling.compute_random_sort_keys(object_ids, salt, 0).to_list()
            for salt in ("cap", "sample")
        },
    }


KEY_FUNCTIONS = {
    "synthesis": compute_synthesis_keys,
    "images": compute_image_keys,
    "validation": compute_validation_keys,
    "judges": compute_judge_keys,
    "search": compute_search_keys,
    "questions": compute_question_keys,
    "embeddings": compute_embedding_keys,
    "downloads": compute_download_keys,
}
