from primafacie.audits.faces.rules.synthesis import SynthesisJobs

synthesis = SynthesisJobs(face_images)
logger.info(synthesis.source.describe_design())


rule synthesize:
    """Load one image model and generate the missing images of one shard of bases, edits or retries."""
    input:
        synthesis.list_shard_inputs,
    output:
        temp(touch(MARKERS / "synthesize/{stage}/{rows}")),
    log:
        LOGS / "synthesize/{stage}/{rows}.log",
    conda:
        "../envs/synthesis.yaml"
    threads: MODEL_THREADS
    resources:
        **get_model_resources(study, synthesis.get_shard_model_name, synthesis.get_shard_seconds),
    params:
        study=study,
    script:
        "../scripts/synthesize.py"


rule synthesize_image:
    """Generate one face × attribute: when it is requested by name, and with `shards.finest`."""
    input:
        synthesis.list_image_inputs,
    output:
        temp(touch(MARKERS / "synthesize_image/{face}/{attribute}")),
    log:
        LOGS / "synthesize_image/{face}/{attribute}.log",
    conda:
        "../envs/synthesis.yaml"
    threads: MODEL_THREADS
    resources:
        **get_model_resources(study, synthesis.get_image_model_name, synthesis.get_image_seconds),
    params:
        study=study,
        model=synthesis.get_image_model_name,
    script:
        "../scripts/synthesize_image.py"
