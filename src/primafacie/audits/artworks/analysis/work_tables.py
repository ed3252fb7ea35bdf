"""The tables that describe the works and read no score."""

import polars as pl

from primafacie.audits.artworks.analysis.config import ProvenanceConfig, RepresentationConfig
from primafacie.audits.artworks.counts import compute_filter_flow, compute_representation
from primafacie.reporting.specs import InputPaths, Tables
from primafacie.tables.writer import add_caveats, get_caveats


def compute_work_tables(settings: RepresentationConfig, inputs: InputPaths) -> Tables:
    """Return `met_works`, `met_flow` and `met_representation`, from the inputs `works` and `frame`."""
    works, frame_counts = (pl.read_parquet(inputs[name][0], glob=False) for name in ("works", "frame"))
    tables = {
        "met_works": works.sort("object_id"),
        "met_flow": compute_filter_flow(frame_counts, works),
        "met_representation": compute_representation(frame_counts, works, settings.centuries),
    }
    caveats = get_caveats(works)
    return {name: add_caveats(table, caveats) for name, table in tables.items()}


def compute_provenance_tables(settings: ProvenanceConfig, inputs: InputPaths) -> Tables:
    """Return `met_provenance`: the input `provenance`, which carries its own caveats."""
    return {"met_provenance": pl.read_parquet(inputs["provenance"][0], glob=False)}
