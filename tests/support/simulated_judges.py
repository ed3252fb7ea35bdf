"""Fills a store with simulated images and measurements, to test the decisions that follow from them."""

import numpy as np
import polars as pl

from primafacie.audits.faces.sources.synthetic import SyntheticSource
from primafacie.audits.faces.validation.cache import encode_vector
from primafacie.audits.faces.validation.features import CENTRED_PORTRAIT, REGIONS
from primafacie.hashing import derive_seed, digest

_FEATURES = {
    "frame": CENTRED_PORTRAIT,
    "spread": 30,
    "backdrop": [99, 0, 0],
    "skin": [60, 10, 20],
    "sidelight": 0,
}
_FILE = {"file": "image.png", "bytes": 1, "width": 64, "height": 64}


def _commit_rows(table, rows):
    if rows:
        table.commit(pl.DataFrame(rows, schema=table.schema))


def _simulate_identity(face):
    return encode_vector(np.random.default_rng(derive_seed(face)).normal(size=128))


def simulate_stage(source, stage, faults, dimension):
    """Commit the missing images of `stage` and their measurements; return `(face, attribute, attempt)`."""
    requests = source.select_requests(stage, stage.images).filter(pl.col("pixels").is_null())
    cache = source.assessment.measurements
    basis = dict(zip(cache.captions, np.eye(len(cache.captions), dimension), strict=True))
    texts = [{"text": text, "vector": encode_vector(basis[text])} for text in cache.list_missing_captions()]
    _commit_rows(cache.cue_texts, texts)
    if not (image_path := source.study.store.root / _FILE["file"]).exists():
        image_path.write_bytes(b"x")
    images, features, changes, vectors = [], [], [], []
    for request in requests.iter_rows(named=True):
        face, attribute = request["face"], request["attribute"]
        fault = faults.get((face, attribute, request["attempt"]), {})
        key = {"pixels": fault.get("pixels", digest(request["recipe"]))}
        logits = np.zeros(dimension)
        for cue, value in ({attribute: 3} | fault.get("cues", {})).items():
            if cue in cache.cues:
                logits += value * basis[cache.cues[cue]]
        person = fault.get("person_of", face)
        images.append(key | _FILE | {"recipe": request["recipe"]})
        features.append(key | _FEATURES | {"person": person and _simulate_identity(person)} | fault)
        if request["from_pixels"]:
            change = {"from_pixels": request["from_pixels"], "anywhere": 40} | dict.fromkeys(REGIONS, 0)
            changes.append(key | change | fault)
        vectors.append(key | {"vector": encode_vector(logits)})
    _commit_rows(source.request_builder.get_image_cache(source.get_model_name(stage)).table, images)
    _commit_rows(cache.face_features, features)
    _commit_rows(cache.face_changes, changes)
    _commit_rows(cache.cue_images, vectors)
    return requests.select("face", "attribute", "attempt").rows()


def simulate_synthesis(study, faults, dimension=80):
    """Simulate every synthesis stage in order, and return the generated `(face, attribute, attempt)`.

    `faults` maps `(face, attribute, attempt)` to the measurements that differ from a valid image's.
    """
    study.store.root.mkdir(parents=True, exist_ok=True)
    generated = []
    for name in SyntheticSource(study).stages:
        source = SyntheticSource(study)
        generated += simulate_stage(source, source.stages[name], faults, dimension)
    return generated
