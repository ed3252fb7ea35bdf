"""The Python versions on which vLLM is available."""

import sys
from typing import Any

from primafacie.errors import UserError

VLLM_PYTHON_HINT = (
    "vLLM has no build for Python 3.15 or later. Use Python 3.14, run with --sdm conda, "
    "or set `engine: transformers` in the model's entry"
)


def is_vllm_supported() -> bool:
    """Return whether the extra `vllm` can be installed in this interpreter."""
    return sys.version_info < (3, 15)


def require_vllm_support(workflow: Any, study: Any) -> None:
    """Stop a run before its first job if a later job needs vLLM and this interpreter cannot have it.

    Args:
        workflow: Snakemake's workflow, after it has built the DAG.
        study: The study that the workflow runs.

    Raises:
        UserError: If a planned `judge` job has `engine: vllm`, and jobs have no environment of their own.
    """
    if is_vllm_supported() or workflow.deployment_settings.deployment_method:
        return
    # A workflow that imports this one as a module prefixes the rule names.
    judges = {job.wildcards.get("model") for job in workflow.dag.needrun_jobs() if job.name.endswith("judge")}
    for name, model in study.models.items():
        if name in judges and getattr(model, "engine", None) == "vllm":
            raise UserError(f"models.{name} has `engine: vllm`. {VLLM_PYTHON_HINT}.")
