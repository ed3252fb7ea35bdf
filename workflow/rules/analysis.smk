from primafacie.pipeline.analysis import get_table_paths
from primafacie.pipeline.resources import get_declared_resources
from primafacie.pipeline.snakemake_internals.rules import set_rule_description
from primafacie.reporting.specs import resolve_inputs

# A job does not get the study, so its params are all that it can depend on.
for analysis_spec in analyses:

    rule:
        name:
            analysis_spec.rule_name
        input:
            **resolve_inputs(analysis_spec.inputs, RESULTS),
        output:
            **get_table_paths(analysis_spec, RESULTS),
        log:
            LOGS / f"{analysis_spec.rule_name}.log",
        localrule: analysis_spec.resources is None
        conda:
            "../envs/analysis.yaml"
        resources:
            **get_declared_resources(study, analysis_spec.resources),
        params:
            compute=analysis_spec.compute,
            settings=analysis_spec.settings,
            # Puts the names and the order of the inputs into the fingerprint.
            inputs=dict(analysis_spec.inputs),
        script:
            "../scripts/analyze.py"

    set_rule_description(rules, analysis_spec.rule_name, analysis_spec.description)
