# Both audits on a laptop's CPU, on synthetic images: drawn portraits and the calibration collection.
results_dir: results/demo

faces:
  source: illustrate
  count: 8
  only_attributes: [sunglasses, business_formal, streetwear, gray_hair]
  only_scenarios: [competent, trustworthy, friendly, wealthy]
  judges: [smolvlm-256m, siglip-b16]
  # A drawn edit changes only its attribute by construction, and validation would need two more models.
  validate: false

met:
  source: calibration
  scorers: [siglip-b16]
