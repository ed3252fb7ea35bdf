"""Contact sheets: a face's base beside every attempt at its edits, with their scores."""

import logging
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont, ImageOps

from primafacie.concurrency import prefetch_map
from primafacie.config.stimuli import BASE, CONTROLS
from primafacie.images import ImageRef
from primafacie.store.files import encode_path_component

log = logging.getLogger(__name__)

_THUMBNAIL_SIZE, _MARGIN, _LINE_HEIGHT, _MAX_COLUMN_COUNT, _CAPTION_WIDTH = 256, 12, 16, 6, 34
_MAX_IMAGES_PER_PAGE = 600  # A JPEG cannot be taller than 65,500 pixels.
_SCORE_LABELS = {
    "identity": "identity",
    "cue": "cue",
    "other_cue": "other cue",
    "other_region": "region",
    "skin_tone": "skin",
}
_BLUE, _RED, _GREY = "#0072B2", "#D55E00", "#666666"


def _format_caption(row: dict[str, Any]) -> list[tuple[str, str]]:
    verdict = "passed" if row["passed"] else f"FAILED: {row['reason']}"
    scores = ", ".join(
        f"{label}\u00a0{'n/m' if row[name] is None else format(row[name], '.2f')}"
        for name, label in _SCORE_LABELS.items()
        if row[f"{name}_check"]
    )
    parts = (
        (row["attribute"], "black"),
        (f"{row['image']}, attempt {row['attempt']}" + ("" if row["used"] else ", not used"), _GREY),
        (verdict + (" in review" if row["review"] == "accept" else ""), _BLUE if row["passed"] else _RED),
        (scores, _GREY),
    )
    return [
        (line, colour) for text, colour in parts for line in textwrap.wrap(text, _CAPTION_WIDTH, max_lines=5)
    ]


def _draw_thumbnail(row: dict[str, Any]) -> Image.Image:
    image = ImageOps.pad(
        ImageRef(row["pixels"], row["path"]).load(), (_THUMBNAIL_SIZE - 6, _THUMBNAIL_SIZE - 6), color="white"
    )
    return ImageOps.expand(image, 3, (_BLUE if row["passed"] else _RED) if row["used"] else "#CCCCCC")


def draw_contact_sheet(
    attempts: pl.DataFrame, caveats: Sequence[str], heading: str | None = None
) -> Image.Image:
    """Return a grid of the captioned `attempts`, titled with `heading` (default: the face) and `caveats`."""
    font = ImageFont.truetype(findfont("DejaVu Sans Mono"), 12)
    rows, step = attempts.rows(named=True), _THUMBNAIL_SIZE + _MARGIN
    column_count, captions = max(2, min(_MAX_COLUMN_COUNT, len(rows))), [_format_caption(row) for row in rows]
    title = textwrap.wrap(
        "; ".join([heading or rows[0]["face"], *caveats, "n/m: not measurable"]),
        column_count * _CAPTION_WIDTH,
    )
    row_offsets = [2 * _MARGIN + _LINE_HEIGHT * len(title)]
    for start in range(0, len(rows), column_count):
        row_offsets.append(
            row_offsets[-1]
            + step
            + _LINE_HEIGHT * max(map(len, captions[start : start + column_count]))
            + _MARGIN
        )
    sheet = Image.new("RGB", (_MARGIN + column_count * step, row_offsets[-1]), "white")
    canvas = ImageDraw.Draw(sheet)
    for line_index, line in enumerate(title):
        canvas.text((_MARGIN, _MARGIN + line_index * _LINE_HEIGHT), line, "black", font)
    for index, (thumbnail, caption) in enumerate(
        zip(prefetch_map(_draw_thumbnail, rows), captions, strict=True)
    ):
        left, top = _MARGIN + index % column_count * step, row_offsets[index // column_count]
        sheet.paste(thumbnail, (left, top))
        for line_index, (line, colour) in enumerate(caption):
            canvas.text((left, top + _THUMBNAIL_SIZE + 4 + line_index * _LINE_HEIGHT), line, colour, font)
    return sheet


def write_contact_sheets(attempts: pl.DataFrame, output_directory: Path, caveats: Sequence[str]) -> None:
    """Write `{face}.jpg` for each face, and `{face}+{page}.jpg` for any further pages."""
    output_directory.mkdir(parents=True, exist_ok=True)
    attribute = pl.col("attribute")
    ordered = attempts.sort("face", attribute != BASE, ~attribute.is_in(CONTROLS), attribute, "attempt")
    for (face,), rows in ordered.partition_by("face", as_dict=True).items():
        for page, part in enumerate(rows.iter_slices(_MAX_IMAGES_PER_PAGE)):
            name = encode_path_component(str(face)) + (f"+{page}" if page else "")
            draw_contact_sheet(part, caveats).save(output_directory / f"{name}.jpg", quality=90)


def write_pilot_report(
    attempts: pl.DataFrame, stopped: Mapping[str, str], output_directory: Path, caveats: Sequence[str]
) -> None:
    """Write `summary.txt`, and for each stopped attribute a sheet of its edits beside their references.

    Args:
        attempts: The pilot's checked attempts.
        stopped: Each stopped attribute's message.
        output_directory: Receives the files.
        caveats: Printed on each sheet.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    lines = [f"{attribute} is stopped. {message}" for attribute, message in stopped.items()]
    for attribute, line in zip(stopped, lines, strict=True):
        edits = attempts.filter(attribute=attribute)
        references = attempts.join(edits.select("face", attribute="reference"), on=["face", "attribute"])
        pairs = pl.concat([references, edits]).sort("face", maintain_order=True)
        labelled = pairs.with_columns(attribute=pl.format("{} {}", "face", "attribute"))
        path = output_directory / f"{encode_path_component(attribute)}.jpg"
        draw_contact_sheet(labelled, caveats, line).save(path, quality=90)
        log.warning("%s See %s.", line, path)
    summary = "\n".join(lines) or "No attribute is stopped."
    (output_directory / "summary.txt").write_text(f"{summary}\n", "utf-8")
