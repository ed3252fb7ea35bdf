bundle_sources = {name: path for audit in audits for name, path in audit.get_bundle_sources(study).items()}


rule unpack_bundle:
    """Take a bundle's measurements in place of the stages that need images and models."""
    input:
        list(bundle_sources.values()),
    output:
        [RESULTS / name for name in bundle_sources],
    log:
        LOGS / "unpack_bundle.log",
    localrule: True
    conda:
        "../envs/analysis.yaml"
    script:
        "../scripts/unpack_bundle.py"
