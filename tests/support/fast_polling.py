"""Runs `snakemake` with one SLURM status query a second. The plugin would back off by 10 s on each query."""

import asyncio

from snakemake.cli import main
from snakemake_executor_plugin_slurm import Executor

if __name__ == "__main__":
    Executor.sleep = lambda self: asyncio.sleep(1)
    main()
