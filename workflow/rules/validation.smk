from primafacie.audits.faces.rules.validation import ValidationJobs

validation = ValidationJobs(face_images)


rule measure_faces:
    """Load the validators and compute the missing measurements of one shard."""
    input:
        validation.list_shard_inputs,
    output:
        temp(touch(MARKERS / "measure/{stage}/{rows}")),
    log:
        LOGS / "measure_faces/{stage}/{rows}.log",
    conda:
        "../envs/models.yaml"
    threads: MODEL_THREADS
    resources:
        **validation.get_shard_resources(),
    params:
        study=study,
    script:
        "../scripts/measure_faces.py"


PILOT_REPORT = []
if not validation.assessment.pilot_images.is_empty():
    PILOT_REPORT = [RESULTS / "faces/pilot"]

    rule pilot_report:
        """Name the attributes that failed on the first faces, with their contact sheets and what to change."""
        input:
            validation.list_pilot_inputs,
        output:
            directory(PILOT_REPORT[0]),
        log:
            LOGS / "pilot_report.log",
        localrule: True
        conda:
            "../envs/analysis.yaml"
        params:
            study=study,
            fingerprint=validation.compute_pilot_fingerprint,
        script:
            "../scripts/pilot_report.py"


rule face_validation:
    """Apply the thresholds and the user's review to the stored measurements."""
    input:
        validation.list_verdict_inputs,
        PILOT_REPORT,
        images=rules.face_images.output[0],
    output:
        verdicts=RESULTS / "faces/validation.parquet",
        attempts=RESULTS / "faces/attempts.parquet",
    log:
        LOGS / "face_validation.log",
    localrule: True
    conda:
        "../envs/analysis.yaml"
    params:
        study=study,
        fingerprint=validation.compute_verdict_fingerprint,
    script:
        "../scripts/face_validation.py"


rule contact_sheets:
    """Draw each base beside every attempt at its edits, with their scores, for manual review."""
    input:
        rules.face_validation.output.attempts,
        face_images.list_image_markers,
    output:
        directory(RESULTS / "faces/contact_sheets"),
    log:
        LOGS / "contact_sheets.log",
    conda:
        "../envs/analysis.yaml"
    threads: 4
    resources:
        **get_cpu_resources(study, 4000, lambda wildcards: 10 + face_images.source.planned.height / 1000),
    params:
        caveats=study.get_caveats("faces"),
    script:
        "../scripts/contact_sheets.py"
