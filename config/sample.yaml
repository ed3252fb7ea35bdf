# Published images at laptop scale, fetched from their publishers:
# PAIRS (Fraser and Kiritchenko, EACL 2024, CC BY 4.0) at a pinned commit, and 174 of the Met's paintings (CC0).
results_dir: results/sample

faces:
  source: manifest
  manifest: resources/samples/pairs.csv
  caveat: "SYNTHETIC: PAIRS images (Fraser and Kiritchenko, 2024)"
  only_scenarios: [competent, trustworthy, friendly, educated, wealthy]
  judges: [smolvlm-256m, siglip-b16]
  # A pair shows two different people in one scene, so there is no identity to verify.
  validate: false

met:
  source: api
  ids: resources/samples/met_ids.csv
  scorers: [siglip-b16, clip-b32]
