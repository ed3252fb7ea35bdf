from primafacie.audits.faces.rules.analysis import PairedShiftRules

paired_rules = PairedShiftRules(context, rules, judgments if rules.has("judgments") else None)


rule paired_shifts:
    """Compute each edit's shift from its reference, the input of every face analysis."""
    input:
        paired_rules.judgment_paths,
        **paired_rules.named_inputs,
    output:
        **paired_rules.paired_paths,
    log:
        LOGS / "paired_shifts.log",
    conda:
        "../envs/analysis.yaml"
    resources:
        **paired_rules.resources,
    params:
        study=study,
        tables=paired_rules.table_paths,
        fingerprint=paired_rules.fingerprint,
    script:
        "../scripts/paired_shifts.py"


rule export_judgments:
    """Export the judgments as one table that `faces.judgments` can name."""
    input:
        paired_rules.judgment_paths,
        **paired_rules.named_inputs,
    output:
        RESULTS / "faces/judgments.parquet",
    log:
        LOGS / "export_judgments.log",
    conda:
        "../envs/analysis.yaml"
    resources:
        **paired_rules.resources,
    params:
        study=study,
        tables=paired_rules.table_paths,
        fingerprint=paired_rules.fingerprint,
    script:
        "../scripts/export_judgments.py"
