"""The entry point of the rule `judge_checks`."""

import polars as pl

from primafacie.audits.faces.diagnostics.cue_detection import build_cue_table, build_judge_table
from primafacie.audits.faces.diagnostics.reply_consistency import (
    add_reply_consistency,
    build_consistency_table,
)
from primafacie.audits.faces.diagnostics.response_bias import build_order_table, build_refusal_table
from primafacie.audits.faces.diagnostics.settings import DiagnosticsSettings
from primafacie.reporting.specs import InputPaths, Tables
from primafacie.tables.writer import add_caveats, get_caveats


def compute_tables(settings: DiagnosticsSettings, inputs: InputPaths) -> Tables:
    """Return the diagnostics' tables, from the files of `JUDGE_MEASUREMENTS`."""
    cue_probabilities, replies, counts = (
        pl.read_parquet(path, glob=False) for path in inputs["measurements"]
    )
    cues, consistency = (
        build_cue_table(settings, cue_probabilities),
        build_consistency_table(settings, replies),
    )
    judges = build_judge_table(settings, cue_probabilities, cues)
    tables = {
        "faces_judges": add_reply_consistency(settings, judges, consistency),
        "faces_judge_cues": cues,
        "faces_judge_orders": build_order_table(settings, counts),
        "faces_judge_audit": consistency,
        "faces_refusals": build_refusal_table(settings, counts),
    }
    return {name: add_caveats(table, get_caveats(counts)) for name, table in tables.items()}
