from primafacie.audits.faces.diagnostics.constants import JUDGE_MEASUREMENTS
from primafacie.audits.faces.rules.judging import FaceJudgments

judgments = FaceJudgments(context, face_images)


rule judge:
    """Load one judge and compute the answers and replies of one shard that are not cached."""
    input:
        face_images.list_image_markers,
        images=rules.face_images.output[0],
        weights=lambda wildcards: context.get_weight_inputs(wildcards.model),
    output:
        temp(touch(MARKERS / "judge/{model}/{shard}/{rows}")),
    log:
        LOGS / "judge/{model}/{shard}/{rows}.log",
    wildcard_constraints:
        model=judgments.jobs.build_judge_pattern(runs_locally=True),
    conda:
        judgments.jobs.get_environment
    threads: MODEL_THREADS
    resources:
        **get_model_resources(study, lambda wildcards: wildcards.model, judgments.jobs.get_max_seconds),
    params:
        study=study,
    script:
        "../scripts/judge.py"


rule judge_on_server:
    """Request the uncached answers and replies of a hosted judge. Compute nodes may have no network."""
    input:
        face_images.list_image_markers,
        images=rules.face_images.output[0],
    output:
        temp(touch(MARKERS / "judge/{model}/{shard}/{rows}")),
    log:
        LOGS / "judge/{model}/{shard}/{rows}.log",
    wildcard_constraints:
        model=judgments.jobs.build_judge_pattern(runs_locally=False),
    localrule: True
    conda:
        judgments.jobs.get_environment
    params:
        study=study,
    script:
        "../scripts/judge.py"


rule judgments:
    """Collect one model × scenario from the store, as a table for each seed."""
    input:
        judgments.list_judgment_inputs,
        images=rules.face_images.output[0],
    output:
        judgments.list_seed_paths("{model}", "{scenario}"),
    log:
        LOGS / "judgments/{model}/{scenario}.log",
    wildcard_constraints:
        model="|".join(map(re.escape, study.faces.judges)),
        scenario="|".join(map(re.escape, judgments.scenarios)),
    localrule: True
    conda:
        "../envs/analysis.yaml"
    params:
        study=study,
        scenario=judgments.get_scenario,
        fingerprint=judgments.compute_judgment_fingerprint,
    script:
        "../scripts/judgments.py"


rule judge_measurements:
    """Collect the cue probabilities, sampled replies and judgment counts that the diagnostics analyze."""
    input:
        judgments.list_measurement_inputs,
        [path for paths in judgments.get_table_paths().values() for path in paths],
        images=rules.face_images.output[0],
    output:
        [RESULTS / path for path in JUDGE_MEASUREMENTS],
    log:
        LOGS / "judge_measurements.log",
    conda:
        "../envs/analysis.yaml"
    resources:
        **get_analysis_resources(study, judgments.count_judgments),
    params:
        study=study,
        tables=judgments.get_table_paths(),
        fingerprint=judgments.compute_measurement_fingerprint,
    script:
        "../scripts/judge_measurements.py"
