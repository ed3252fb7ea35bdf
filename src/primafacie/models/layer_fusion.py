"""Faster modules for a loaded network that compute the same function."""

import ctypes
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from primafacie.models import torch_private

# By exact class, since a module of another family may compute something else under the same names.
_RMS_NORM_CLASSES = {"LlamaRMSNorm", "MistralRMSNorm", "Qwen2RMSNorm", "Qwen3RMSNorm", "Qwen3VLTextRMSNorm"}
_GATED_MLP_CLASSES = {"LlamaMLP", "MistralMLP", "Qwen2MLP", "Qwen3MLP", "Qwen3VLTextMLP"}
_TWO_LAYER_MLP_CLASSES = {"Idefics3VisionMLP", "SmolVLMVisionMLP", "SiglipMLP"}
_PATCH_EMBEDDING_CLASSES = {"Idefics3VisionEmbeddings", "SmolVLMVisionEmbeddings", "SiglipVisionEmbeddings"}
_ACTIVATIONS = {"silu": ("swish", ""), "gelu_pytorch_tanh": ("gelu", "tanh")}
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


class PrepackedLinear(nn.Module):
    """A oneDNN linear layer whose weight is reordered once instead of at every call."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight = torch_private.prepack_weight(linear.weight)
        self.bias = linear.bias
        self.activation = ("none", "")

    def forward(self, states: Tensor) -> Tensor:
        return torch_private.apply_prepacked_linear(states, self.weight, self.bias, self.activation)


class PrepackedGatedMlp(nn.Module):
    """A gated feed-forward block, with the activation and the gate applied inside the products."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.gate, self.up, self.down = map(
            PrepackedLinear, (block.gate_proj, block.up_proj, block.down_proj)
        )
        self.gate.activation = _ACTIVATIONS[block.config.hidden_act]

    def forward(self, states: Tensor) -> Tensor:
        gate, up = self.gate(states), self.up
        return self.down(torch_private.apply_gated_linear(states, gate, up.weight, up.bias))


class FusedNorm(nn.Module):
    """RMS normalization that accepts float32 states and returns the weight's dtype."""

    def __init__(self, norm: Any) -> None:
        super().__init__()
        self.weight, self.dtype, self.epsilon = norm.weight.float(), norm.weight.dtype, norm.variance_epsilon

    def forward(self, states: Tensor) -> Tensor:
        if states.is_cuda or torch.compiler.is_dynamo_compiling():
            weight = self.weight.to(states.dtype)
            return functional.rms_norm(states, weight.shape, weight, self.epsilon).to(self.dtype)
        # Torch has no fused CPU kernel for RMS norm, and its fallback reads the states twice as often.
        length = torch.linalg.vector_norm(states, dim=-1, keepdim=True, dtype=torch.float32)
        scale = (length.square() / len(self.weight) + self.epsilon).rsqrt()
        return (states * scale).mul_(self.weight).to(self.dtype)


class PatchProjection(nn.Module):
    """Qwen3-VL's 3D convolution over single patches, as the equivalent matrix product."""

    def __init__(self, embedding: Any) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(embedding.proj.weight.flatten(1), False), embedding.proj.bias

    def forward(self, patches: Tensor) -> Tensor:
        return functional.linear(patches.to(self.weight.dtype), self.weight, self.bias)


def _keep_freed_memory() -> None:
    """Stop glibc from unmapping large blocks, which causes page faults in every layer."""
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**25)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**29)
        ctypes.CDLL(None).mallopt(_M_TOP_PAD, 2**26)  # The size of a thread's heaps, which are then kept.


def _replace_modules(module: Any, prepack: bool) -> nn.Module:
    class_name = type(module).__name__
    activation = (
        prepack
        and class_name in _GATED_MLP_CLASSES | _TWO_LAYER_MLP_CLASSES
        and _ACTIVATIONS.get(module.config.hidden_act)
    )
    if class_name in _RMS_NORM_CLASSES:
        return FusedNorm(module)
    if class_name == "Qwen3VLVisionPatchEmbed":
        return PatchProjection(module)
    if prepack and type(module) is nn.Linear:
        return PrepackedLinear(module)
    if activation and class_name in _GATED_MLP_CLASSES:
        return PrepackedGatedMlp(module)
    for name, child in module.named_children():
        setattr(module, name, _replace_modules(child, prepack))
    if activation:
        module.fc1.activation, module.activation_fn = activation, nn.Identity()
    if class_name in _PATCH_EMBEDDING_CLASSES:
        # The output is a transposed view, whose strides the residual stream would inherit.
        module.register_forward_hook(lambda _, __, patches: patches.contiguous())
    return module


def fuse_layers(body: Any, *, compiled: bool = False) -> None:
    """Replace `body`'s modules in place. The compiler cannot trace prepacked weights."""
    prepack = torch_private.can_prepack(body.device) and not compiled
    if prepack:
        _keep_freed_memory()
    _replace_modules(body, prepack)
