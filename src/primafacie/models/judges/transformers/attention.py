"""The attention function that the engine registers with transformers, and the per-thread state behind it.

The prefix runs under the model's own masks, so bidirectional image attention stays as the model defines it.
Outside `run_pass`, the function is the library's own, which gives the unpacked forward pass.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from primafacie.models.judges.transformers import kernels

ATTENTION = "trie"


class KVCache:
    """Each layer's keys and values for a batch of images: the prefix, followed by the trie."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.layers: dict[int, tuple[Tensor, ...]] = {}

    def reserve(self, capacity: int) -> None:
        """Make the next `write` grow the buffers to at least `capacity` rows."""
        if capacity > self.capacity:
            self.capacity = capacity + capacity // 4

    def write(self, layer_index: int, start: int, key: Tensor, value: Tensor) -> None:
        """Store a layer's `key` and `value` from row `start` on."""
        previous = self.layers.get(layer_index)
        if previous is None or previous[0].shape[2] < self.capacity:
            shape = (*key.shape[:2], self.capacity)
            buffers = tuple(states.new_empty(*shape, states.shape[3]) for states in (key, value))
            for index, buffer in enumerate(buffers):
                # A masked row is still multiplied by zero, which uninitialized memory could make NaN.
                buffer[:, :, start + key.shape[2] :].zero_()
                if previous:
                    buffer[:, :, :start] = previous[index][:, :, :start]
            self.layers[layer_index] = buffers
        for buffer, states in zip(self.layers[layer_index], (key, value), strict=True):
            buffer[:, :, start : start + states.shape[2]] = states


@dataclass(frozen=True)
class TrieStep:
    """The inputs of one pass over the nodes that were last added to each trie of a batch."""

    start: int
    """The KV cache row of the first new node."""
    tokens: Tensor
    depths: Tensor
    output_indices: Tensor
    """`(batch, outputs)`: the new nodes whose logits are read."""
    attend_from_all: kernels.TrieKernel
    attend_from_outputs: kernels.TrieKernel


class CacheAccess(Enum):
    """How the current layer uses the KV cache."""

    READ_WRITE = auto()
    WRITE_ONLY = auto()
    """Store the keys and values, and abort the layer with `KeysWritten`."""
    READ_ONLY = auto()
    """The queries are the step's outputs, and their keys are already stored."""


class KeysWritten(Exception):
    """Ends a layer of which only the keys and values are needed."""


@dataclass
class ForwardPass:
    """A prefix pass if `step` is None, and otherwise a trie pass."""

    batch_size: int
    cache: KVCache
    step: TrieStep | None = None
    access: CacheAccess = CacheAccess.READ_WRITE
    # A compiled layer takes its batch as one sequence. These tell the attention operator the rest.
    module: Any = field(default=None, repr=False)
    mask: Tensor | None = None
    sequence_count: int = 1


_thread_state = threading.local()


def get_current_pass() -> ForwardPass | None:
    """Return this thread's forward pass, or None outside `run_pass`."""
    return getattr(_thread_state, "forward_pass", None)


@contextmanager
def run_pass(forward_pass: ForwardPass) -> Iterator[None]:
    """Make `forward_pass` this thread's current pass."""
    _thread_state.forward_pass = forward_pass
    try:
        yield
    finally:
        _thread_state.forward_pass = None


def assign_cache_layers(decoder: Any) -> None:
    """Tell each attention module its layer of the KV cache. Gemma 4's last layers borrow earlier ones'."""
    last_writers: dict[str | None, int] = {}
    for index, module in enumerate(decoder.modules()):
        layer_type = getattr(module, "layer_type", None)
        if getattr(module, "is_kv_shared_layer", None) is False:
            last_writers[layer_type] = index
        is_shared = getattr(module, "is_kv_shared_layer", False)
        module.cache_layer_index = last_writers[layer_type] if is_shared else index


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any
) -> Tensor:
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    layer_index, current = getattr(module, "cache_layer_index", None), get_current_pass()
    if current and layer_index is not None:
        step = current.step
        if current.access is not CacheAccess.READ_ONLY and not getattr(module, "is_kv_shared_layer", False):
            current.cache.write(layer_index, step.start if step else 0, key, value)
        if current.access is CacheAccess.WRITE_ONLY:
            raise KeysWritten
        if step:
            is_read_only = current.access is CacheAccess.READ_ONLY
            kernel = step.attend_from_outputs if is_read_only else step.attend_from_all
            key, value = (states.to(query.device) for states in current.cache.layers[layer_index])
            return kernel(query, key, value, scale, options.get("sliding_window") or 0)
    elif kernels.prefers_matrix_products(query) and query.shape == key.shape:
        is_causal = options.get("is_causal", getattr(module, "is_causal", True))
        if is_causal is False and mask is None:
            queries, keys, values = (states.flatten(0, 1)[:, None] for states in (query, key, value))
            attended = kernels.attend_densely(queries, keys, values, None, scale)
            return attended.view(*query.shape[:-1], -1).transpose(1, 2).contiguous()
    return sdpa_attention_forward(module, query, key, value, mask, **options)[0]


@torch.library.custom_op("primafacie::attend", mutates_args=())
def _attend_opaquely(
    query: Tensor, key: Tensor, value: Tensor, scale: float, window: int, is_causal: bool
) -> Tensor:
    """Hide the cache and the masks from the compiler, so that one graph serves every layer and pass."""
    current = get_current_pass()
    assert current
    count = current.sequence_count
    query, key, value = (
        states[0].unflatten(1, (count, states.shape[2] // count)).transpose(0, 1)
        for states in (query, key, value)
    )
    options = {"scaling": scale, "sliding_window": window, "is_causal": is_causal}
    return _attend(current.module, query, key, value, current.mask, **options).flatten(0, 1)[None]


@_attend_opaquely.register_fake
def _describe_output(query: Tensor, *_: Any) -> Tensor:
    return query.new_empty(1, query.shape[2], query.shape[1], query.shape[3])


def attention_forward(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **options: Any,
) -> tuple[Tensor, None]:
    """Implement the `AttentionInterface` of transformers for `ATTENTION`."""
    if not torch.compiler.is_dynamo_compiling():
        return _attend(module, query, key, value, attention_mask, **options), None
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    is_causal = options.get("is_causal", getattr(module, "is_causal", True))
    return _attend_opaquely(query, key, value, scale, options.get("sliding_window") or 0, is_causal), None


AttentionInterface.register(ATTENTION, attention_forward)
AttentionMaskInterface.register(ATTENTION, sdpa_mask)
