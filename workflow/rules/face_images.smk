from primafacie.audits.faces.rules.images import ImageJobs

face_images = ImageJobs(context)
context.report_inputs.append(face_images.list_image_markers)


rule draw_portraits:
    """Draw the portraits that are not cached."""
    output:
        temp(touch(MARKERS / "portraits")),
    log:
        LOGS / "draw_portraits.log",
    localrule: True
    conda:
        "../envs/models.yaml"
    params:
        study=study,
    script:
        "../scripts/draw_portraits.py"


rule download_faces:
    """Download the images that a manifest gives by URL."""
    output:
        temp(touch(MARKERS / "downloaded_faces")),
    log:
        LOGS / "download_faces.log",
    localrule: True
    conda:
        "../envs/analysis.yaml"
    params:
        study=study,
    script:
        "../scripts/download_faces.py"


rule face_images:
    """List every face image with its reference, its demographics and the digest of its pixels."""
    input:
        face_images.list_table_inputs,
    output:
        RESULTS / "faces/images.parquet",
    log:
        LOGS / "face_images.log",
    localrule: True
    conda:
        "../envs/analysis.yaml"
    params:
        study=study,
        fingerprint=face_images.compute_table_fingerprint,
    script:
        "../scripts/face_images.py"


if study.faces.source == "synthesize":

    include: "synthesis.smk"


if study.faces.is_validated:

    include: "validation.smk"


include: "face_dataset.smk"
