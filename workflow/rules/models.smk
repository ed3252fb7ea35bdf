from functools import partial

from primafacie.audits.registry import list_store_references
from primafacie.judging.migration import migrate_tables_with_secrets
from primafacie.models.python_support import require_vllm_support
from primafacie.pipeline.study_records import RunRecorder

recorder = RunRecorder(study, list_store_references)
context.start_callbacks += [
    context.check_model_access,
    partial(require_vllm_support, workflow, study),
    partial(migrate_tables_with_secrets, study.store),
    recorder.record_start,
]
context.success_callbacks.append(recorder.record_success)
context.failure_callbacks.append(recorder.record_failure)


rule fetch_model:
    """Download a model where there is a network, and pin its revision."""
    output:
        temp(touch(MARKERS / "weights/{model}")),
    log:
        LOGS / "fetch_model/{model}.log",
    localrule: True
    conda:
        "../envs/analysis.yaml"
    params:
        study=study,
    script:
        "../scripts/fetch_model.py"


rule join_receipts:
    """Concatenate the completion markers of all the jobs that a stage depends on."""
    input:
        lambda wildcards: context.joined_markers[wildcards.name],
    output:
        temp(MARKERS / "all/{name}"),
    log:
        LOGS / "join_receipts/{name}.log",
    localrule: True
    conda:
        "../envs/analysis.yaml"
    script:
        "../scripts/join_receipts.py"


rule workload:
    """For `primafacie plan`: with -n, print what each model has to compute."""
    params:
        json=context.serialize_workloads,
    message:
        "Workload: {params.json}"
