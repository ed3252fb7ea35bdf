# The planned comparisons of StylisticBias (Kolli et al., arXiv:2606.20527, CC BY 4.0).
# An attribute may be given by its name or its label.

# Does the negative cue move judgments further than its positive counterpart?
asymmetry:
  - {positive: evening_wear, negative: worn_clothing}
  - {positive: business_formal, negative: worn_clothing}
  - {positive: smart_casual, negative: streetwear}
  - {positive: slicked_back, negative: messy_hair}
  - {positive: heavy_makeup, negative: acne}

# An attribute or a category, and the demographics that its effect may depend on.
# Every other pairing is tested too, as a separate family of tests.
interactions:
  Fashion: [age, body_type]
  facial_tattoo: [age, gender, body_type]
