"""Drawn portraits with faults injected into their edits, as a manifest whose correct verdicts are known."""

import random
from pathlib import Path

import polars as pl
from PIL import Image, ImageColor

from primafacie.audits.faces.sources.illustrated import IllustratedSource, draw_portrait
from primafacie.audits.faces.sources.manifest import ManifestSource
from primafacie.audits.faces.sources.runner import measure_shard
from primafacie.config.study import StudyConfig
from primafacie.images import compute_pixel_digest
from primafacie.models import weights

FAULTS = ("another person", "no change", "second cue", "skin tone", "background", "blank")
CLEAN = "clean"
HELD_OUT = range(60, 78)  # The thresholds were set on the first 60 faces.
BACKGROUNDS = ("d9d9d9", "cfe2f3", "f4e1c1", "d5e8d4", "808080")
HIDES_HAIR = ("bald", "headscarf")


def _scale_colour(colour: str, factor: float) -> str:
    return "".join(f"{min(255, round(value * factor)):02x}" for value in ImageColor.getrgb(f"#{colour}"))


def _are_compatible(first: str, second: str, edits: dict) -> bool:
    """Return whether both cues are visible in one drawing."""
    is_hidden = any(
        cover in HIDES_HAIR and {"hairColor", "topVariant"} & set(edits[other])
        for cover, other in ((first, second), (second, first))
    )
    return not is_hidden and not set(edits[first]) & set(edits[second])


def _draw_edit(
    portraits: IllustratedSource, face: dict, attribute: str, fault: str, others: list[str]
) -> Image.Image:
    rng, edits = random.Random(f"{face['face']} {attribute}"), portraits.style.edits
    base = portraits.get_base_options(face)
    edited = base | edits[attribute]
    if fault == "blank":
        return Image.new("RGB", (256, 256), rng.choice(["black", "white", "gray"]))
    if fault == "no change":
        # One pixel differs, so that comparing digests is not enough.
        image = draw_portrait(base)
        image.putpixel((128, 250), (rng.randrange(256), 0, 0))
        return image
    if fault == "another person":
        strangers = (portraits.get_base_options(face | {"face": str(rng.random())}) for _ in range(100))
        edited = next(other | edits[attribute] for other in strangers if other | edits[attribute] != edited)
    elif fault == "second cue":
        edited |= edits[rng.choice([name for name in others if _are_compatible(attribute, name, edits)])]
    elif fault == "skin tone":
        edited["skinColor"] = _scale_colour(base["skinColor"], rng.choice([0.8, 1.25]))
    elif fault == "background":
        edited["backgroundColor"] = rng.choice(BACKGROUNDS)
    return draw_portrait(edited)


def write_faulty_manifest(
    directory: Path, faces: range, edits_per_face: int = 18, cohort_size: int = 0
) -> pl.DataFrame:
    """Write `manifest.csv`, and return each edit's `fault`. Half of the edits are clean.

    `cohort_size` more faces have only a base, for identity to be calibrated against.
    """
    attributes = [row.model_dump() | {"judged": True} for row in StudyConfig.load({}).faces.attributes]
    settings = {"source": "illustrate", "count": faces.stop + cohort_size, "attributes": attributes}
    study = StudyConfig.load({"results_dir": directory, "faces": settings})
    portraits, rows, fault_count = IllustratedSource(study), [], 0
    digests = set()
    for face_index, images in enumerate(portraits.planned.partition_by("face")):
        if face_index < faces.start:
            continue
        face = images.select("face", "gender", "skin_tone").row(0, named=True)
        drawable = [name for name in images["attribute"] if name != "base"]
        drawings = {"base": (draw_portrait(portraits.get_base_options(face)), None)}
        chosen = random.Random(face_index).sample(drawable, min(edits_per_face, len(drawable)))
        for position, attribute in enumerate(chosen if face_index in faces else []):
            fault = FAULTS[fault_count % len(FAULTS)] if position % 2 else CLEAN
            fault_count += position % 2
            image = _draw_edit(portraits, face, attribute, fault, drawable)
            # Two faces that differ only in their hair can get the very same edit, which is not a clean one.
            if (pixels := compute_pixel_digest(image)) not in digests or fault == "blank":
                drawings[attribute] = image, fault
            digests.add(pixels)
        for attribute, (image, fault) in drawings.items():
            image.save(directory / (path := f"{face['face']}-{attribute}.png"))
            rows.append(face | {"attribute": attribute, "path": path, "fault": fault})
    table = pl.DataFrame(rows)
    table.drop("fault").write_csv(directory / "manifest.csv")
    return table.drop_nulls("fault").select("face", "attribute", "fault")


def validate_manifest(
    manifest: Path, results_directory: Path, **validation
) -> tuple[StudyConfig, pl.DataFrame]:
    """Measure the images of `manifest` with the real validators, and return their attempts."""
    settings = {"source": "manifest", "manifest": manifest, "validation": validation}
    study = StudyConfig.load({"results_dir": results_directory, "faces": settings})
    for name in study.faces.validators:
        if study.models[name].is_on_hub:
            weights.fetch_model(study.store, study.models[name])
    source = ManifestSource(study)
    measure_shard(source, source.stages["images"], 0)
    return study, ManifestSource(study).assessment.build_attempt_table()


def validate_injected_faults(directory: Path, faces: range = HELD_OUT) -> tuple[StudyConfig, pl.DataFrame]:
    """Return each edit's `fault` and its verdict at the shipped thresholds."""
    truth = write_faulty_manifest(directory, faces, cohort_size=60 - len(faces))
    study, attempts = validate_manifest(directory / "manifest.csv", directory, identity_model="dinov2-small")
    return study, truth.join(attempts, on=["face", "attribute"])
