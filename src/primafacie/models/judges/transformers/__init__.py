"""The transformers engine: one pass over each image, then its questions packed into a token trie."""
