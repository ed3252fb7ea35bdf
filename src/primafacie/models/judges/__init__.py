"""Judge backends: each gives the probabilities of the answers to questions about an image."""
