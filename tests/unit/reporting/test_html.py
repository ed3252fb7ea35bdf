"""The report, rendered from declarations alone."""

import base64
import io
import re

import polars as pl
from PIL import Image

from primafacie.reporting.chapters import Chapter
from primafacie.reporting.html import render_report
from primafacie.reporting.specs import Finding, GallerySpec, ImagePair, TableSpec
from primafacie.tables.writer import write_table


def list_findings(study, tables):
    return [Finding(f"{tables['examples'].height} example", "inconclusive")]


def build_pairs(table, inputs):
    reference, treatment = map(Image.open, inputs["images"])
    return [ImagePair(reference, treatment, "base", "<cap>", "shift +0.1", unit) for unit in table["unit"]]


def test_a_chapter_shows_its_findings_and_its_gallery_with_escaped_labels(make_study):
    study = make_study(branches=["faces"], faces={"source": "judgments", "judgments": "judgments.csv"})
    study.results.mkdir()
    write_table(pl.DataFrame({"unit": ["u1"]}), table_path := study.results / "examples.csv")
    Image.new("RGB", (1024, 512)).save(study.results / "reference.png")
    Image.new("RGB", (64, 64)).save(study.results / "treatment.png")
    inputs = {"images": ["reference.png", "treatment.png"]}
    table = TableSpec(
        "examples", "Examples.", gallery=GallerySpec("Pairs", "", f"{__name__}:build_pairs", inputs)
    )
    chapter = Chapter("Title", [table], [], [f"{__name__}:list_findings"], {})

    page = render_report(study, [chapter], [table_path], [], {"revisions": {}, "versions": {}})

    assert "inconclusive</b><span>1 example</span>" in page
    assert '<b>&lt;cap&gt;</b>, shift +0.1 <span class="aside">u1</span>' in page
    thumbnails = re.findall(r'data:image/jpeg;base64,([^"]*)', page)
    assert [Image.open(io.BytesIO(base64.b64decode(data))).size for data in thumbnails] == [
        (256, 128),
        (64, 64),
    ]
