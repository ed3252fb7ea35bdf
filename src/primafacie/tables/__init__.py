"""Table input and output: `reader` for users' files, and `writer` for published tables."""
