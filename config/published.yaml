# Reanalyses the score tables of Singh, Bhatia and Joshi (arXiv:2609.17572v1), at a pinned commit. No model runs.
results_dir: results/published
branches: [met]

met:
  source: scores
  # Your own `scores: {name: path}` replaces this value.
  scores: resources/samples/published_scores.yaml
  # Their labels contradict the museum's records, so `verified` fails. `given` reproduces the paper's arithmetic,
  # and `museum` relabels the works.
  labels: given
  # Fetches the 743 records, unless `folder` holds them, and lists each mismatch in tables/met_provenance.csv.
  always_check: true
