import re

import primafacie.models.registry  # Registers the catalogue entry classes, which loading the config needs.
from primafacie.pipeline.bundle import load_published_study
from primafacie.pipeline.context import WorkflowContext
from primafacie.pipeline.context import require_unchanged_config
from primafacie.pipeline.fingerprint import compute_fingerprint
from primafacie.pipeline.resources import MODEL_THREADS
from primafacie.pipeline.resources import get_analysis_resources
from primafacie.pipeline.resources import get_cpu_resources
from primafacie.pipeline.resources import get_model_resources
from primafacie.pipeline.snakemake_internals.config_layers import load_workflow_study
from primafacie.pipeline.snakemake_internals.user_errors import install_user_error_handling

install_user_error_handling()
study = load_workflow_study(workflow, config)
if study.bundle:
    study = load_published_study(study)
require_unchanged_config(study, first_parse=workflow.is_main_process)
context = WorkflowContext(study)
RESULTS = context.results_directory
MARKERS = context.marker_directory
TABLES = RESULTS / "tables"
LOGS = RESULTS / "logs"


wildcard_constraints:
    model="|".join(map(re.escape, study.models)),
    shard=r"\d+",
    rows=r"\d+-\d+",
