"""Shards of model work, and the cost model that sizes them."""
