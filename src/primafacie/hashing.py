"""Digests and seeds that are stable across processes, platforms and releases."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np


def digest_bytes(*chunks: bytes) -> str:
    """Return the first 32 hexadecimal digits of the SHA-256 of the concatenated `chunks`."""
    hasher = hashlib.sha256()
    for chunk in chunks:
        hasher.update(chunk)
    return hasher.hexdigest()[:32]


def _to_json_value(value: Any) -> Any:
    if isinstance(value, Path):
        return str(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "write_csv"):
        return digest_bytes(value.write_csv().encode())
    raise TypeError(f"{type(value).__name__} has no stable digest")


def encode_canonical_json(value: Any) -> bytes:
    """Return `value` as compact JSON with sorted keys."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), default=_to_json_value).encode()


def digest(*values: Any) -> str:
    """Return the digest of JSON values, paths, pydantic models and data frames, ignoring key order."""
    return digest_bytes(encode_canonical_json(values))


def compute_ordered_digest(*values: Any) -> str:
    """Return a digest like `digest`, but sensitive to the order of mapping keys."""
    return digest_bytes(json.dumps(values, default=_to_json_value).encode())


def derive_seed(*values: Any) -> int:
    """Return a 63-bit seed that depends only on `values`."""
    return int(digest(*values)[:16], 16) >> 1


def mix_seeds(seeds: np.ndarray) -> np.ndarray:
    """Map each uint64 seed to 64 pseudorandom bits with SplitMix64's finalizer, which is a bijection."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        seeds = (seeds ^ (seeds >> np.uint64(shift))) * np.uint64(factor)
    return seeds
