if study.met.checks_provenance:

    # A mismatch fails import_scores, not this rule: Snakemake deletes the outputs of a failed job.
    rule check_provenance:
        """Compare the score tables' titles, artists and genders with the museum's records."""
        output:
            mismatches=MET / "provenance.parquet",
        log:
            LOGS / "check_provenance.log",
        localrule: True
        conda:
            "../envs/analysis.yaml"
        params:
            study=study,
            fingerprint=artwork_rules.compute_labels_fingerprint(),
        script:
            "../scripts/check_provenance.py"


rule import_scores:
    """Import the score tables of `met.scores`, with the labels that `met.labels` selects."""
    input:
        mismatches=[MET / "provenance.parquet"] if study.met.checks_provenance else [],
        mismatch_table=[TABLES / "met_provenance.csv"] if study.met.checks_provenance else [],
    output:
        works=MET / "works.parquet",
        frame=MET / "frame.parquet",
        scores=[MET / f"scores/{name}.parquet" for name in study.met.models],
    log:
        LOGS / "import_scores.log",
    localrule: True
    conda:
        "../envs/analysis.yaml"
    params:
        study=study,
        fingerprint=artwork_rules.compute_labels_fingerprint(),
    script:
        "../scripts/import_scores.py"
