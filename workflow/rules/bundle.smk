rule bundle:
    """For a reviewer: the measurements and settings behind every table, with checksums and no images."""
    input:
        measurements=[RESULTS / name for audit in audits for name in audit.get_bundle_files(study)],
        tables=[*publication.table_paths, *rules.latex_tables.output],
    output:
        RESULTS / "bundle.zip",
    log:
        LOGS / "bundle.log",
    localrule: True
    conda:
        "../envs/analysis.yaml"
    params:
        study=study,
    script:
        "../scripts/bundle.py"
