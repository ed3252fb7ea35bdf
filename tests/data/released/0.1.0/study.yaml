# Synthetic: drawn portraits and the calibration collection.
results_dir: results
faces:
  source: illustrate
  count: 6
  only_attributes: [sunglasses]
  only_scenarios: [wealthy, friendly]
  judges: [siglip-b16, smolvlm-256m]
  validate: false
  judging: {checks: {audit_images: 1}}
met:
  source: calibration
  calibration: {artists: 12, works_per_artist: 1}
  scorers: [siglip-b16]
