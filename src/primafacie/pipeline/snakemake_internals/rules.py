"""Access to Snakemake's rule and DAG objects, for the rule files."""

from typing import Any


def set_rule_description(rules: Any, rule_name: str, description: str) -> None:
    """Set what `snakemake --list-rules` prints for a generated rule. A docstring can only be a literal."""
    if rules.has(rule_name):
        getattr(rules, rule_name).rule.docstring = description


def has_finished_job(workflow: Any, rule_proxy: Any) -> bool:
    """Return whether this run has finished a job of a rule, such as `rules.report`."""
    return any(job.rule is rule_proxy.rule for job in workflow.dag.finished_jobs)
