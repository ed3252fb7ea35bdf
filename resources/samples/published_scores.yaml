# The score tables of Singh, Bhatia and Joshi (arXiv:2609.17572v1), MIT licence.
clip:
  url: https://raw.githubusercontent.com/manpreet28111995/disentangling-archival-bias/e150f4024786b753317e1acfb275a9c8d79d09b0/results/clip_scores.csv
  sha256: 58370e76bf37c740732f1e2240e0c65eea87ba9a6fdcb52e8fd3435897edc21d
openclip:
  url: https://raw.githubusercontent.com/manpreet28111995/disentangling-archival-bias/e150f4024786b753317e1acfb275a9c8d79d09b0/results/openclip_scores.csv
  sha256: df3411f51fab10be30288029c51c954134e03c5ee53453e62c7377bbe4621eae
