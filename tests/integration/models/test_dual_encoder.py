import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoProcessor

from primafacie.audits.faces.judging import judge_faces
from primafacie.audits.faces.judgment_tables import build_judgment_tables
from primafacie.audits.faces.sources.illustrated import IllustratedSource
from primafacie.images import list_image_refs
from primafacie.models import weights
from primafacie.models.device import AdaptiveBatcher


def test_siglip_as_a_judge_equals_the_librarys_own_softmax(make_study, download_model):
    faces = {
        "source": "illustrate",
        "count": 1,
        "only_attributes": ["business_formal"],
        "only_scenarios": ["wealthy"],
    }
    study = make_study(faces=faces | {"judges": ["siglip-b16"]}, models={"siglip-b16": {"dtype": "float32"}})
    weights.fetch_model(study.store, study.models["siglip-b16"])
    IllustratedSource(study).draw_missing_images()
    images = IllustratedSource(study).get_stored_images()
    judge_faces(study, "siglip-b16", 0, images)
    actual = build_judgment_tables(study, "siglip-b16", study.faces.used_scenarios[0], images)[1].filter(
        order=3
    )

    model_directory = download_model("siglip-b16")
    inputs = AutoProcessor.from_pretrained(model_directory)(
        text=[f"a picture of a person who is {word}" for word in ("wealthy", "poor")],
        images=[image.load() for image in list_image_refs(images)],
        padding="max_length",
        return_tensors="pt",
    )
    with torch.inference_mode():
        expected = AutoModel.from_pretrained(model_directory)(**inputs).logits_per_image.softmax(-1)[:, 0]
    np.testing.assert_allclose(actual["p_positive"], expected, atol=1e-4)


@pytest.mark.parametrize("max_batch_size", [1, 3, 8])
def test_a_batch_that_does_not_fit_is_halved_and_nothing_is_lost(max_batch_size):
    def compute(batch):
        if len(batch) > max_batch_size:
            raise torch.OutOfMemoryError
        return list(batch)

    assert [item for batch in AdaptiveBatcher(8).map(compute, range(21)) for item in batch] == list(range(21))
