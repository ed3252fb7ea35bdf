"""Write a manifest for the released StylisticBias images, from the authors' directories or hub release.

Neither importer has been run on the real release, so each raises an error on any unexpected layout.
"""

import io
import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
from PIL import Image

from primafacie.audits.faces.design import IMAGE_COLUMNS, KEY
from primafacie.config.stimuli import BASE, AttributeConfig
from primafacie.errors import UserError, raise_errors
from primafacie.hashing import digest_bytes
from primafacie.store.files import write_atomically
from primafacie.tables.writer import write_table

HUB_COLUMNS = ("image", "face_id", "variation_id", "variation_attribute", "variation_value", "asset_kind")
_GENERIC_WORDS = {"color", "style"}  # Ignored in a category, so that `eye_color` does not match `hair_color`.
Variation = tuple[str, str]


@dataclass(frozen=True)
class ImportSummary:
    """The result of an import."""

    manifest: Path
    face_count: int
    edit_count: int
    names: dict[Variation, str]
    """The attribute that each `(category, value)` became."""
    unmatched: list[str]
    """The attributes that are missing from the attribute table. Their cue is not measurable."""
    omitted_count: int
    """The number of edits omitted by `judged_only`."""

    def __str__(self) -> str:
        lines = [f"{category}: {value} -> {name}" for (category, value), name in sorted(self.names.items())]
        lines.append(f"Wrote {self.manifest}: {self.face_count:,} faces and {self.edit_count:,} edits.")
        if self.omitted_count:
            lines.append(f"Left out {self.omitted_count:,} edits whose attribute is not judged.")
        if self.unmatched:
            lines.append(
                f"Not in the attribute table, so their cue is not measurable: {', '.join(self.unmatched)}."
            )
        return "\n".join(lines)


def _split_words(*texts: str | None) -> list[str]:
    return re.findall(r"[^\W_]+", " ".join(filter(None, texts)).lower())


def _normalize_words(*texts: str | None) -> set[str]:
    return {word.replace("colour", "color").removesuffix("s") for word in _split_words(*texts)}


def match_attribute_name(category: str, value: str, table: Sequence[AttributeConfig]) -> str:
    """Return the one attribute of `table` that matches `category` and all words of `value`, or a new name."""
    candidates: dict[tuple[int, int], list[str]] = {}
    for row in table:
        attribute_words = _normalize_words(row.attribute, row.label)
        shared_count = len(
            (_normalize_words(category) - _GENERIC_WORDS) & (attribute_words | _normalize_words(row.category))
        )
        is_exact = _normalize_words(value) in (_normalize_words(row.label), _normalize_words(row.attribute))
        if is_exact or (
            shared_count and _normalize_words(value) and _normalize_words(value) <= attribute_words
        ):
            candidates.setdefault((shared_count, -len(attribute_words - _normalize_words(value))), []).append(
                row.attribute
            )
    best = candidates[max(candidates)] if candidates else []
    return best[0] if len(best) == 1 else "_".join(_split_words(category, value))


def _raise_layout_errors(source: Path, errors: Sequence[str]) -> None:
    hint = "Correct these, or write a manifest of face, attribute and path yourself."
    raise_errors(f"{source} is not laid out as expected:", errors, hint)


def _write_manifest(
    source: Path,
    rows: list[dict[str, Any]],
    manifest: Path,
    table: Sequence[AttributeConfig],
    judged_only: bool,
) -> ImportSummary:
    """Write `rows`, which each have `face`, `path`, `variation` (None for a base) and any demographics."""
    variations: set[Variation] = {row["variation"] for row in rows if row["variation"]}
    names = {variation: match_attribute_name(*variation, table) for variation in variations}
    for row in rows:
        row["attribute"] = names.get(row.pop("variation"), BASE)
        row["path"] = os.path.relpath(row["path"].resolve(), manifest.parent.resolve())
    images = pl.DataFrame(rows, infer_schema_length=None).sort(KEY)
    is_base = pl.col("attribute") == BASE
    repeated = images.group_by(KEY, maintain_order=True).agg("path").filter(pl.col("path").list.len() > 1)
    errors = [
        f"the face {face} has {name} more than once: {', '.join(paths)}"
        for face, name, paths in repeated.rows()
    ]
    faces_without_base = images.filter(~is_base.any().over("face"))["face"].unique(maintain_order=True)
    errors += [f"the face {face} has no base image" for face in faces_without_base]
    _raise_layout_errors(source, errors + ([] if names else ["it contains no edits"]))
    unjudged = [row.attribute for row in table if judged_only and not row.judged]
    kept = images.filter(~pl.col("attribute").is_in(unjudged))
    manifest.parent.mkdir(parents=True, exist_ok=True)
    write_table(kept.select(*KEY, "path", pl.exclude(*KEY, "path")), manifest)
    unmatched = sorted(set(names.values()) - {row.attribute for row in table})
    face_count = kept.filter(is_base).height
    return ImportSummary(
        manifest, face_count, kept.height - face_count, names, unmatched, images.height - kept.height
    )


def _parse_image_metadata(image: Path) -> dict[str, Any]:
    face, metadata = image.parent.name, image.with_name(f"{image.stem}_metadata.json")
    if image.stem != face and not re.match(rf"{re.escape(face)}_(face|body)_\d+", image.stem):
        raise ValueError(f"is named neither {face}.png nor {face}_face_<n>_….png or {face}_body_<n>_….png")
    if not metadata.is_file():
        raise ValueError(f"has no {metadata.name} beside it")
    document = json.loads(metadata.read_bytes())
    if not isinstance(
        characteristics := isinstance(document, dict) and document.get("characteristics"), dict
    ):
        raise ValueError("has no `characteristics` in its metadata")
    row, variation = {"face": face, "path": image}, characteristics.get("variation")
    if image.stem == face:
        if variation or any(
            isinstance(value, dict | list) or name in IMAGE_COLUMNS for name, value in characteristics.items()
        ):
            raise ValueError("is a base, so its `characteristics` should contain only demographics")
        groups = {name: str(value) for name, value in characteristics.items() if value is not None}
        return groups | row | {"variation": None}
    if (
        not isinstance(variation, dict)
        or len(variation) != 1
        or not isinstance(next(iter(variation.values())), str)
    ):
        raise ValueError("should have one `variation: {category: value}` in its `characteristics`")
    return row | {"variation": next(iter(variation.items()))}


def import_directories(
    directory: Path, manifest: Path, table: Sequence[AttributeConfig], *, judged_only: bool = False
) -> ImportSummary:
    """Write a manifest of `<base>/<base>.png` and `<base>/<base>_{face|body}_<n>_….png`.

    Args:
        directory: Contains the images, each with its `…_metadata.json`.
        manifest: The path to write.
        table: The attributes to match the variations with.
        judged_only: Whether to omit the edits whose attribute is not judged.
    """
    rows, errors = [], []
    for image in sorted(directory.rglob("[!.]*.png")):
        try:
            rows.append(_parse_image_metadata(image))
        except ValueError as error:
            message = (
                f"has metadata that is not JSON ({error})"
                if isinstance(error, json.JSONDecodeError)
                else error
            )
            errors.append(f"{image.relative_to(directory)} {message}")
    _raise_layout_errors(directory, errors or ([] if rows else ["it contains no <base>/<base>.png"]))
    return _write_manifest(directory, rows, manifest, table, judged_only)


def _parse_hub_row(row: dict[str, Any], image_directory: Path) -> dict[str, Any]:
    category, value = (str(row[name] or "").strip() for name in ("variation_attribute", "variation_value"))
    is_base = BASE in _split_words(str(row["asset_kind"]))
    has_variation = all(text.lower() not in ("", BASE, "none") for text in (category, value))
    if row["face_id"] is None or is_base == has_variation:
        raise ValueError(
            f"has face_id {row['face_id']!r}, asset_kind {row['asset_kind']!r} and the variation "
            f"{category!r}: {value!r}. A base is assumed to have 'base' in asset_kind and no variation, "
            "and an edit the reverse"
        )
    if not (data := isinstance(row["image"], dict) and row["image"].get("bytes")):
        raise ValueError("has no image bytes")
    try:
        image_format = Image.open(io.BytesIO(data)).format
    except OSError:
        raise ValueError("has bytes that are not an image") from None
    # The file is named by its digest, because a name from the release could escape the directory.
    path = image_directory / f"{digest_bytes(data)}.{str(image_format).lower()}"
    if not path.exists():
        write_atomically(path, data)
    return {
        "face": str(row["face_id"]),
        "path": path,
        "variation": (category, value) if has_variation else None,
    }


def import_hub_release(
    release: Path, manifest: Path, table: Sequence[AttributeConfig], *, judged_only: bool = False
) -> ImportSummary:
    """Write a manifest of shaghayegh/stylistic-bias-dataset, which has no demographic columns.

    Args:
        release: A downloaded Parquet file, or a directory of them.
        manifest: The path to write. The images are extracted to a directory beside it.
        table: The attributes to match the variations with.
        judged_only: Whether to omit the edits whose attribute is not judged.
    """
    files = sorted(release.rglob("[!.]*.parquet")) if release.is_dir() else [release]
    _raise_layout_errors(
        release,
        [] if files and files[0].is_file() else ["it is neither a Parquet file nor a directory of them"],
    )
    rows = []
    for file in files:
        try:
            records = pl.read_parquet(file, glob=False)
        except pl.exceptions.PolarsError as error:
            raise UserError(f"{file} cannot be read as Parquet ({error}). Download it again.") from None
        _raise_layout_errors(
            file, [f"it lacks the column {name}" for name in HUB_COLUMNS if name not in records]
        )
        errors = []
        for row_number, row in enumerate(records.iter_rows(named=True, buffer_size=16), 1):
            try:
                rows.append(_parse_hub_row(row, manifest.with_name(f"{manifest.stem}_images")))
            except ValueError as error:
                errors.append(f"row {row_number} {error}")
        _raise_layout_errors(file, errors)
    _raise_layout_errors(release, [] if rows else ["it contains no rows"])
    return _write_manifest(release, rows, manifest, table, judged_only)
