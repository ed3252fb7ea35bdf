"""SLURM settings."""

from pydantic import Field

from primafacie.config.base import BaseConfig


class ClusterConfig(BaseConfig):
    """The section `cluster`."""

    account: str | None = None
    """The SLURM account. By default the user's default account."""
    cpu_partition: str | None = None
    """The partition for jobs without a GPU. By default the cluster's default partition."""
    gpu_partition: str | None = None
    """The partition for GPU jobs. By default the cluster's default partition."""
    gpu_type: str | None = Field(None, pattern=r"^[\w.]+$")
    """The GPU's name as `sinfo -o %G` gives it, such as `h100`. By default any."""
    time_factor: float = Field(1.5, ge=1)
    """A model job's time limit is its estimated runtime times this, plus loading. Raise it for slower
    GPUs."""

    def get_partition(self, gpus: int) -> str | None:
        """Return the partition of a job that needs `gpus` GPUs."""
        return self.gpu_partition if gpus else self.cpu_partition

    def get_gres(self, gpus: int) -> str | None:
        """Return the `--gres` value for `gpus` GPUs, or None for 0."""
        return ":".join(filter(None, ["gpu", self.gpu_type, str(gpus)])) if gpus else None
