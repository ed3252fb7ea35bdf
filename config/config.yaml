# The full study. Every key is described in docs/configuration.md.
# Change it here, or override it with your own file: snakemake --configfile mine.yaml
results_dir: results/study
branches: [faces, met]

# SLURM settings. null uses the cluster's default.
cluster:
  account: null
  cpu_partition: null
  gpu_partition: null
  gpu_type: null # as `sinfo -o %G` names it, such as h100

faces:
  source: synthesize # or illustrate, manifest, judgments
  count: 500
  attributes: resources/attributes.csv
  scenarios: resources/scenarios.csv
  judges: [gemma-3-12b, gemma-4-e4b, llava-1.6-7b, qwen3-vl-8b, pixtral-12b, internvl3.5-8b]
  seeds: [1, 2, 3]
  validate: true

met:
  source: api # or folder, scores, calibration
  gender_sources: [overrides, met, wikidata]
  scorers: [clip-b32, openclip-b32]
  prompts: resources/valuation.yaml
