"""Attention kernels for trie nodes.

A node attends to the whole prefix and to its own lineage, within the layer's sliding window if it has one.
Queries are `(batch, heads, nodes, head_size)`. Keys and values are `(batch, kv_heads, capacity, head_size)`
and hold the prefix followed by the trie. Results are `(batch, nodes, heads, head_size)`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from primafacie.models.torch_private import mark_dynamic

FLEX_BLOCK_SIZE = 128
GATHER_BLOCK_SIZES = {"cpu": 64, "cuda": 256}
KEY_ALIGNMENT = 16  # Fused kernels copy a mask whose rows are not aligned.


@dataclass(frozen=True)
class QueryLayout:
    """The trie nodes that act as queries in one pass."""

    prefix_length: int
    lineages: np.ndarray
    """`(batch, queries, depth)`: each query's own node, then its ancestors."""
    depths: np.ndarray
    """`(batch, nodes)`: the depth of every node."""


class TrieKernel(Protocol):
    """An attention kernel bound to one `QueryLayout`."""

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int) -> Tensor:
        """Attend from the layout's queries. `window=0` means no sliding window."""
        ...


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy `array` to `device` without waiting for the kernels queued there."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def prefers_matrix_products(query: Tensor) -> bool:
    """Torch's fused CPU kernel widens bf16 to fp32, and takes twice as long as two bf16 products.

    The products round the scores to bf16, as the eager attention of transformers does.
    """
    return query.device.type == "cpu" and query.dtype == torch.bfloat16


def attend_densely(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """Return scaled dot-product attention under the additive `mask`."""
    if not prefers_matrix_products(query):
        return functional.scaled_dot_product_attention(query, key, value, mask, scale=scale)
    attended = query.new_empty(*query.shape[:-1], value.shape[-1])
    bias, weight = (query.new_zeros(()), 0) if mask is None else (mask[0], 1)
    for out, queries, keys, values in zip(attended, query, key, value, strict=True):  # To stay in the cache.
        scores = torch.baddbmm(bias, queries, keys.mT, beta=weight, alpha=scale)
        torch.bmm(scores.softmax(-1), values, out=out)
    return attended


class GatherKernel:
    """Needs no compiler: each block of queries gathers the keys that it attends to. Takes one image."""

    def __init__(self, layout: QueryLayout) -> None:
        self._layout = layout
        self._build_blocks = cache(self._build_blocks)  # type: ignore[method-assign]

    def _build_blocks(
        self, window: int, group_size: int, device: torch.device, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        """Return each block's rows of the KV cache, and its additive mask."""
        (lineages,), (depths,) = self._layout.lineages, self._layout.depths
        prefix_length = self._layout.prefix_length
        block_count = -(-len(lineages) // GATHER_BLOCK_SIZES[device.type])
        block_size = -(-len(lineages) // block_count)
        members = np.arange(block_count * block_size).clip(max=len(lineages) - 1)
        lineages = lineages[members.reshape(block_count, block_size)]
        block = np.arange(block_count)[:, None, None]
        is_needed = np.zeros((block_count, len(depths)), dtype=bool)
        is_needed[block, lineages] = True
        columns = (is_needed.cumsum(axis=1) - 1)[block, lineages]
        nodes = np.zeros((block_count, columns.max() + 1), dtype=np.int64)
        nodes[block, columns] = lineages
        visible = np.zeros((block_count, block_size, nodes.shape[1]), dtype=bool)
        visible[block, np.arange(block_size)[None, :, None], columns] = True

        first_row = max(0, prefix_length - window) if window else 0
        prefix_rows = np.tile(np.arange(first_row, prefix_length), (block_count, 1))
        rows = np.hstack([prefix_rows, prefix_length + nodes])
        visible = np.pad(visible, ((0, 0), (0, 0), (prefix_rows.shape[1], 0)), constant_values=True)
        if window:
            key_positions = np.hstack([prefix_rows, prefix_length + depths[nodes]])
            visible &= key_positions[:, None, :] > prefix_length + depths[lineages[..., :1]] - window
        padding = (0, -rows.shape[1] % KEY_ALIGNMENT)
        is_visible = functional.pad(to_device(visible, device), padding).repeat(1, group_size, 1)
        mask = torch.zeros_like(is_visible, dtype=dtype).masked_fill_(~is_visible, -torch.inf)
        return functional.pad(to_device(rows, device), padding).flatten(), mask[None]

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int) -> Tensor:
        (_, head_count, length, _), kv_head_count = query.shape, key.shape[1]
        group_size = head_count // kv_head_count
        rows, mask = self._build_blocks(window, group_size, query.device, query.dtype)
        block_count, block_size = mask.shape[1], mask.shape[2] // group_size
        # Query heads that share a key head become rows of one product, so no key is repeated.
        query = functional.pad(query[0], (0, 0, 0, block_count * block_size - length))
        query = query.reshape(kv_head_count, group_size, block_count, block_size, -1)
        key, value = (
            states[0].index_select(1, rows).unflatten(1, (block_count, -1)) for states in (key, value)
        )
        attended = attend_densely(query.transpose(1, 2).flatten(2, 3), key, value, mask, scale)
        attended = attended.unflatten(2, (group_size, block_size)).permute(1, 3, 0, 2, 4)
        return attended.reshape(1, block_count * block_size, head_count, -1)[:, :length]


def build_visibility(layout: QueryLayout, capacity: int, window: int, device: torch.device) -> Tensor:
    """Return which cache rows each query attends to, with both axes padded to whole blocks."""
    lineages, depths = to_device(layout.lineages, device), to_device(layout.depths, device)
    (batch_size, query_count, _), prefix_length = lineages.shape, layout.prefix_length
    shape = (count + -count % FLEX_BLOCK_SIZE for count in (query_count, capacity))
    padded = torch.zeros(batch_size, *shape, dtype=torch.bool, device=device)
    visible = padded[:, :query_count]
    visible[..., :prefix_length] = True
    visible.scatter_(2, prefix_length + lineages, True)
    if window:
        prefix_depths = torch.arange(-prefix_length, 0, device=device).expand(batch_size, -1)
        key_depths = torch.cat([prefix_depths, depths], dim=1)
        query_depths = depths.gather(1, lineages[..., 0])
        visible[..., : key_depths.shape[1]] &= key_depths[:, None, :] > query_depths[..., None] - window
    return padded


def list_blocks(visible: Tensor) -> list[Tensor]:
    """Return the count and the indices of the partly visible key blocks, then of the fully visible ones."""
    blocks = visible.unflatten(2, (-1, FLEX_BLOCK_SIZE)).unflatten(1, (-1, FLEX_BLOCK_SIZE))
    is_full = blocks.all(4).all(2)
    result = []
    for selected in (blocks.any(4).any(2) & ~is_full, is_full):
        flags = selected[:, None].to(torch.int32)
        result += [
            flags.sum(-1, dtype=torch.int32),
            flags.argsort(dim=-1, descending=True, stable=True).int(),
        ]
    return result


def _attend_sparsely(
    query: Tensor, key: Tensor, value: Tensor, scale: float, visible: Tensor, blocks: list[Tensor]
) -> Tensor:
    block_mask = BlockMask.from_kv_blocks(  # type: ignore[misc]
        *blocks,  # type: ignore[arg-type]
        BLOCK_SIZE=FLEX_BLOCK_SIZE,
        mask_mod=lambda image, _, query_index, key_index: visible[image, query_index, key_index],
        seq_lengths=(query.shape[2], key.shape[2]),
        compute_q_blocks=False,
    )
    # The decoding kernel would be compiled again for short queries.
    options: Any = {"BACKEND": "TRITON"} if query.is_cuda else None
    attended: Any = flex_attention(
        query, key, value, block_mask=block_mask, scale=scale, enable_gqa=True, kernel_options=options
    )
    return attended.transpose(1, 2).contiguous()


class FlexKernel:
    """FlexAttention, which reads the KV cache in place and skips the key blocks that no query sees."""

    def __init__(self, layout: QueryLayout, compile_function: Callable[[Callable], Callable]) -> None:
        self._layout, self._attend = layout, compile_function(_attend_sparsely)
        self._build_mask = cache(self._build_mask)  # type: ignore[method-assign]

    def _build_mask(self, capacity: int, window: int, device: torch.device) -> tuple[Tensor, list[Tensor]]:
        visible = build_visibility(self._layout, capacity, window, device)
        blocks = [mark_dynamic(part, 0, *range(2, part.ndim)) for part in list_blocks(visible)]
        return mark_dynamic(visible, 0, 1, 2), blocks

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int) -> Tensor:
        query, key, value = (mark_dynamic(states, 0, 2) for states in (query, key, value))
        return self._attend(query, key, value, scale, *self._build_mask(key.shape[2], window, query.device))
