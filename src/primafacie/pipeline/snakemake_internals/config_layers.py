"""Access to the config files and `--config` values that Snakemake has merged."""

from pathlib import Path
from typing import Any

from primafacie.config.loading import read_config_file, require_judgments_file, validate_config
from primafacie.config.study import StudyConfig


def load_workflow_study(workflow: Any, config: dict[str, Any]) -> StudyConfig:
    """Return the study of a Snakefile's `workflow` and `config`.

    The config files are read again, because Snakemake accepts repeated keys and keeps only their merge.
    """
    config_files = list(workflow.config_settings.configfiles)
    paths = [*map(Path, workflow.configfiles[len(config_files) :]), *config_files]
    study = validate_config(config, [*map(read_config_file, paths), workflow.config_settings.config or {}])
    # Snakemake ignores a rule's missing input if the outputs of an earlier run exist.
    require_judgments_file(study)
    return study
