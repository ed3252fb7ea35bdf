# snakemake --profile profiles/slurm
#
# Set your account, partitions and GPU type under `cluster:` in config/config.yaml.
# Each job's GPUs, memory and time come from the model catalogue and the shard size.
executor: slurm
jobs: 50 # in the queue at once
local-cores: 2 # on the login node, for downloads and collectors
max-threads: 8 # CPU cores for each model job

# A retry resumes from the store, with more memory and time. SLURM itself restarts a preempted job.
retries: 2
slurm-requeue: true
latency-wait: 120

# Polling with sacct can hang after scancel.
slurm-status-command: squeue
