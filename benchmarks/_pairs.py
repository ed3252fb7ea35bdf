"""The face model on PAIRS (Fraser and Kiritchenko, 2024), in the groups that its authors give."""

import io
import re

import numpy as np
import polars as pl
from PIL import ImageEnhance, ImageOps

from primafacie.audits.faces.validation.cache import decode_vectors, encode_vector
from primafacie.audits.faces.validation.identity import Cohorts, compute_distances
from primafacie.images import open_image
from primafacie.models.identity import FaceRecogniser

FIXED_DISTANCE_THRESHOLD, MAX_IMPOSTOR_FRACTION = 0.6, 0.05


def _retouch_image(image):
    """Return `image` mirrored, brightened and compressed."""
    buffer = io.BytesIO()
    ImageEnhance.Brightness(ImageOps.mirror(image)).enhance(1.15).save(buffer, "JPEG", quality=70)
    return open_image(buffer.getvalue())


def evaluate_identity_on_pairs(directory):
    """Return pass rates by group. Half of its faces are bases, and the others are scored as edits of each."""
    recogniser, rows = FaceRecogniser(), []

    def embed_faces(images):
        return pl.Series(
            "person",
            [(face := recogniser.embed_face(image)) and encode_vector(face[0]) for image in images],
            pl.Binary,
        )

    paths = pl.DataFrame({"face": [str(path) for path in sorted(directory.glob("*/*/*.png"))]})
    paths = paths.with_columns(
        group=pl.Series(re.search(r"([a-z_]+)\d*\.png", face)[1] for face in paths["face"])
    )
    for (group,), images in paths.sort("group", "face").partition_by("group", as_dict=True).items():
        detected = images.with_columns(embed_faces(open_image(face) for face in images["face"])).drop_nulls()
        bases, strangers = detected[::2], detected[1::2]
        cohorts = Cohorts(bases, [], min_size=9)
        stranger_fractions = cohorts.compute_impostor_fractions(
            bases.select("face").join(strangers.select("person"), how="cross")
        )
        retouched_fractions = cohorts.compute_impostor_fractions(
            bases.with_columns(embed_faces(_retouch_image(open_image(face)) for face in bases["face"]))
        )
        distances = compute_distances(decode_vectors(bases["person"]), decode_vectors(strangers["person"]))
        rows.append(
            {
                "group": group,
                "images": images.height,
                "face_found": detected.height,
                "strangers_pass_fixed": np.mean(distances <= FIXED_DISTANCE_THRESHOLD),
                "strangers_pass_calibrated": np.mean(stranger_fractions <= MAX_IMPOSTOR_FRACTION),
                "same_measured": np.isfinite(retouched_fractions).sum(),
                "same_pass": np.sum(retouched_fractions <= MAX_IMPOSTOR_FRACTION),
            }
        )
    return pl.DataFrame(rows)
