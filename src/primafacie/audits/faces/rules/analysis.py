"""The inputs, outputs and parameters of the rules `paired_shifts` and `export_judgments`."""

from functools import partial
from typing import Any

from primafacie.audits.faces.analysis.settings import PAIRED_FILES
from primafacie.audits.faces.judgment_count import count_judgments
from primafacie.audits.faces.rules.judging import FaceJudgments
from primafacie.pipeline.context import WorkflowContext
from primafacie.pipeline.fingerprint import compute_fingerprint
from primafacie.pipeline.resources import get_analysis_resources


class PairedShiftRules:
    """What the two rules that read the judgments share.

    Args:
        context: The workflow's study and directories.
        rules: The Snakemake rules defined so far.
        judgments: The judging rules, or None if the judgments are imported.
    """

    def __init__(self, context: WorkflowContext, rules: Any, judgments: FaceJudgments | None) -> None:
        study, results_directory = context.study, context.results_directory
        self.table_paths = judgments.get_table_paths() if judgments else {}
        self.judgment_paths = [path for paths in self.table_paths.values() for path in paths]
        self.paired_paths = {name: results_directory / path for name, path in PAIRED_FILES.items()}
        self.resources = get_analysis_resources(
            study, judgments.count_judgments if judgments else partial(count_judgments, study)
        )
        self.named_inputs: dict[str, Any] = {"table": study.faces.judgments}
        if judgments:
            self.named_inputs = {"images": rules.face_images.output[0]}
            if rules.has("face_validation"):
                self.named_inputs["validation"] = rules.face_validation.output[0]
            self.named_inputs["judges"] = results_directory / "tables" / "faces_judges.csv"
        # These decide how a user's table is decoded, and which of its columns are demographics.
        faces = study.faces
        parsing = study.encoding, faces.demographics, faces.portraits.demographics, bool(study.bundle)
        self.fingerprint = compute_fingerprint(study.get_caveats("faces"), None if judgments else parsing)
