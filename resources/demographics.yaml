# The 90-cell grid of StylisticBias (Kolli et al., arXiv:2606.20527, CC BY 4.0).
age: [young adult, middle-aged adult, elderly]
gender: [male, female]
ethnicity: [Asian, African, European, Middle Eastern, Latino]
body_type: [thin, normal, obese]
