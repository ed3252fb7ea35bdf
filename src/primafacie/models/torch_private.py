"""Wrappers of torch's private functions, which may change with any release of torch."""

import torch
from torch import Tensor

_EXPECTED_ROW_COUNT = 1024  # oneDNN chooses a weight's layout for inputs of this many rows.


def has_cpu_bfloat16() -> bool:
    """Return whether this CPU has bfloat16 instructions."""
    return torch.cpu._is_avx512_bf16_supported()


def can_prepack(device: torch.device) -> bool:
    """Return whether oneDNN can run prepacked linear layers on `device`."""
    return device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.cpu._is_avx2_supported()


def prepack_weight(weight: Tensor) -> Tensor:
    """Return a linear layer's `weight` in oneDNN's blocked layout."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, _EXPECTED_ROW_COUNT)


def apply_prepacked_linear(
    states: Tensor, weight: Tensor, bias: Tensor | None, activation: tuple[str, str]
) -> Tensor:
    """Apply a prepacked linear layer fused with `activation`, a oneDNN function name and its variant."""
    function, variant = activation
    return torch.ops.mkldnn._linear_pointwise(states, weight, bias, function, [], variant)


def apply_gated_linear(states: Tensor, gate: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Apply a prepacked linear layer fused with an elementwise multiplication by `gate`."""
    return torch.ops.mkldnn._linear_pointwise.binary(states, gate, weight, bias, "mul")


def mark_dynamic(tensor: Tensor, *dimensions: int) -> Tensor:
    """Mark `dimensions` of `tensor` as dynamic, so that one compiled graph serves all of their sizes."""
    torch._dynamo.maybe_mark_dynamic(tensor, list(dimensions))
    return tensor
