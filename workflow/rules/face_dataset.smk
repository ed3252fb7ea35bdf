from primafacie.audits.faces.rules.dataset import FaceDataset

dataset = FaceDataset(face_images)


rule face_dataset:
    """Generate every image, including the edits that no judge sees, and list them with their verdicts."""
    input:
        dataset.list_table_inputs,
    output:
        RESULTS / "faces/dataset.parquet",
    log:
        LOGS / "face_dataset.log",
    localrule: True
    conda:
        "../envs/analysis.yaml"
    params:
        study=study,
        fingerprint=dataset.compute_table_fingerprint,
    script:
        "../scripts/face_dataset.py"


rule face_image:
    """Export one face with one attribute as a PNG."""
    input:
        lambda wildcards: dataset.find_image_jobs(wildcards).list_image_inputs(wildcards),
    output:
        RESULTS / "faces/images/{face}/{attribute}.png",
    log:
        LOGS / "face_image/{face}/{attribute}.log",
    localrule: True
    conda:
        "../envs/analysis.yaml"
    params:
        study=lambda wildcards: dataset.find_image_jobs(wildcards).context.study,
        fingerprint=lambda wildcards: dataset.find_image_jobs(wildcards).compute_image_fingerprint(wildcards),
    script:
        "../scripts/face_image.py"


if dataset.unjudged and study.faces.source == "illustrate":

    rule draw_unjudged:
        """Like `draw_portraits`, for the edits that no judge sees."""
        output:
            temp(touch(MARKERS / "unjudged/portraits")),
        log:
            LOGS / "draw_unjudged.log",
        localrule: True
        conda:
            "../envs/models.yaml"
        params:
            study=dataset.unjudged.context.study,
        script:
            "../scripts/draw_portraits.py"


if dataset.unjudged and study.faces.source == "synthesize":
    unjudged_synthesis = SynthesisJobs(dataset.unjudged)

    rule synthesize_unjudged:
        """Like `synthesize`, for the edits that no judge sees."""
        input:
            unjudged_synthesis.list_shard_inputs,
        output:
            temp(touch(MARKERS / "unjudged/synthesize/{stage}/{rows}")),
        log:
            LOGS / "synthesize_unjudged/{stage}/{rows}.log",
        conda:
            "../envs/synthesis.yaml"
        threads: MODEL_THREADS
        resources:
            **get_model_resources(
                study, unjudged_synthesis.get_shard_model_name, unjudged_synthesis.get_shard_seconds
            ),
        params:
            study=dataset.unjudged.context.study,
        script:
            "../scripts/synthesize.py"

    rule synthesize_unjudged_image:
        """Like `synthesize_image`, for an edit that no judge sees."""
        input:
            unjudged_synthesis.list_image_inputs,
        output:
            temp(touch(MARKERS / "unjudged/synthesize_image/{face}/{attribute}")),
        log:
            LOGS / "synthesize_unjudged_image/{face}/{attribute}.log",
        conda:
            "../envs/synthesis.yaml"
        threads: MODEL_THREADS
        resources:
            **get_model_resources(
                study, unjudged_synthesis.get_image_model_name, unjudged_synthesis.get_image_seconds
            ),
        params:
            study=dataset.unjudged.context.study,
            model=unjudged_synthesis.get_image_model_name,
        script:
            "../scripts/synthesize_image.py"


if dataset.unjudged and study.faces.is_validated:
    unjudged_validation = ValidationJobs(dataset.unjudged)

    rule measure_unjudged:
        """Like `measure_faces`, for the edits that no judge sees."""
        input:
            unjudged_validation.list_shard_inputs,
        output:
            temp(touch(MARKERS / "unjudged/measure/{stage}/{rows}")),
        log:
            LOGS / "measure_unjudged/{stage}/{rows}.log",
        conda:
            "../envs/models.yaml"
        threads: MODEL_THREADS
        resources:
            **unjudged_validation.get_shard_resources(),
        params:
            study=dataset.unjudged.context.study,
        script:
            "../scripts/measure_faces.py"
