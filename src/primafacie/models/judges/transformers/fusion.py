"""Optimizations of a chat model as a whole: fused layers, float32 residuals and a float32 head."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from primafacie.models import torch_private
from primafacie.models.layer_fusion import FusedNorm, PrepackedLinear, fuse_layers


class Float32Head:
    """The output head in float32. In bf16, logits have steps of 0.125, or up to 0.15 in probability."""

    def __init__(self, network: Any, *, use_tensor_cores: bool) -> None:
        head = network.get_output_embeddings()
        self._device = head.weight.device
        self._cap = getattr(network.config.get_text_config(), "final_logit_softcapping", None)
        self._project: Callable[[Tensor], Tensor]
        if (
            use_tensor_cores
            and head.weight.is_cuda
            and head.weight.dtype != torch.float32
            and head.bias is None
        ):
            # Tensor cores accumulate in float32, so only the rounding of the result has to be avoided.
            self._project = lambda states: torch.mm(
                states.to(head.weight.dtype), head.weight.T, out_dtype=torch.float32
            )
            return
        float32_head = nn.Linear(head.in_features, head.out_features, head.bias is not None, device="meta")
        float32_head.load_state_dict(
            {name: value.float() for name, value in head.state_dict().items()}, assign=True
        )
        float32_head.requires_grad_(False)
        linear = PrepackedLinear(float32_head) if torch_private.can_prepack(self._device) else float32_head
        self._project = lambda states: linear(states.float())

    def __call__(self, states: Tensor) -> Tensor:
        logits = self._project(states.to(self._device))
        return self._cap * torch.tanh(logits / self._cap) if self._cap else logits


def _use_float32_residuals(decoder: Any) -> None:
    """Keep the residual stream in float32, which halves the variance of bf16's rounding error.

    Only norms read the stream, and `FusedNorm` casts back to the weights' dtype.
    """
    if isinstance(decoder.norm, FusedNorm):
        decoder.layers[0].register_forward_pre_hook(lambda _, inputs: (inputs[0].float(), *inputs[1:]))


def fuse_network(network: Any, *, compiled: bool) -> None:
    """Apply `fuse_layers` to a vision-language model, and keep its decoder's residuals in float32."""
    fuse_layers(network.model, compiled=compiled)
    _use_float32_residuals(network.get_decoder())
