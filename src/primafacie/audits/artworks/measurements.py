"""The files, relative to `results_dir`, from which all of the artwork audit's tables are computed."""

from primafacie.config.met import MetConfig

WORKS_FILE = "met/works.parquet"
FRAME_FILE = "met/frame.parquet"
PROVENANCE_FILE = "met/provenance.parquet"


def get_score_file(model: str) -> str:
    """Return the score table of `model`."""
    return f"met/scores/{model}.parquet"


def list_score_files(config: MetConfig) -> list[str]:
    """Return the score table of each of `config.models`, in that order."""
    return [get_score_file(model) for model in config.models]


def list_provenance_files(config: MetConfig) -> list[str]:
    """Return the table of label mismatches, or an empty list if provenance is not checked."""
    return [PROVENANCE_FILE] if config.checks_provenance else []
