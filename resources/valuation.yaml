# The prompts of Singh, Bhatia and Joshi (arXiv:2609.17572v1).
pairs:
  masterpiece: {high: an important masterpiece of fine art, low: "a minor, forgettable work of art"}
  quality: {high: a museum-quality masterwork, low: an amateur painting}
  influence: {high: a groundbreaking and influential artwork, low: a decorative craft object}
neutral: [a painting, an artwork, a photograph of art, a museum object]
