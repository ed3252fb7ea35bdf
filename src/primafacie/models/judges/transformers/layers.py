"""Replacements for the `forward` of a verified network's layers: compiled, and without unused work.

Outside a pass of the engine, each calls the model's own `forward`.
"""

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import MethodType
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.models.qwen3_vl import modeling_qwen3_vl

from primafacie.models.judges.transformers.attention import (
    CacheAccess,
    ForwardPass,
    KeysWritten,
    attention_forward,
    get_current_pass,
)
from primafacie.models.torch_private import mark_dynamic

Compiler = Callable[[Callable], Callable]
# These towers concatenate a batch's images into one sequence.
_CONCATENATING_LAYERS = {"PixtralAttentionLayer", "Qwen3VLVisionBlock"}
# Every other argument describes the mask, the cache or what to record, and would only cause recompilation.
_COMPILED_ARGUMENTS = {"position_embeddings", "per_layer_input"}


def _map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(_map_tensors(function, item) for item in value)
    return function(value) if isinstance(value, Tensor) else value


def _is_mask(value: Any) -> bool:
    return isinstance(value, Tensor) and value.ndim == 4


def _get_attention_module(layer: Any) -> Any:
    return next(getattr(layer, name) for name in ("self_attn", "attention", "attn") if hasattr(layer, name))


def _disable_key_sharing(layer: Any) -> Any:
    """Gemma 4's layers that hand their keys on would need graphs of their own, and the KV cache does that."""
    if not getattr(_get_attention_module(layer), "store_full_length_kv", False):
        return layer
    duplicate = copy.copy(layer)
    duplicate._modules = layer._modules | {"self_attn": copy.copy(layer.self_attn)}
    duplicate.self_attn.store_full_length_kv = False
    return duplicate


class _LayerRunner:
    """Runs a layer within a pass. With a compiler, its batch is flattened into one dynamic dimension."""

    def __init__(self, layer: Any, compiler: Compiler | None, is_decoder_layer: bool) -> None:
        self.layer, self.attention = layer, _get_attention_module(layer)
        self.original_forward = layer.forward
        self._compiled = compiler and partial(compiler(type(layer).forward), _disable_key_sharing(layer))
        self._is_concatenating = type(layer).__name__ in _CONCATENATING_LAYERS
        # Gemma 4's tower reads the number of image axes from its positions.
        self._arguments = _COMPILED_ARGUMENTS | (set() if is_decoder_layer else {"position_ids"})

    def __call__(self, states: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if current := get_current_pass():
            return self.run(current, states, args, kwargs)
        return self.original_forward(states, *args, **kwargs)

    def run(self, current: ForwardPass, states: Tensor, args: tuple, kwargs: dict[str, Any]) -> Tensor:
        if not self._compiled:
            return self.original_forward(states, *args, **kwargs)
        mask = next(filter(_is_mask, (*args, kwargs.get("attention_mask"))), None)
        current.module = self.attention
        current.mask = None if self._is_concatenating else mask
        current.sequence_count = current.batch_size if self._is_concatenating else len(states)

        def flatten(tensor: Tensor) -> Tensor | None:
            if _is_mask(tensor):
                return None
            if tensor.ndim == 3:
                tensor = tensor.expand(len(states), -1, -1).reshape(1, -1, tensor.shape[2])
            return mark_dynamic(tensor.contiguous().detach(), tensor.ndim - 2)

        compiled_kwargs = {
            name: _map_tensors(flatten, value) if name in self._arguments else None
            for name, value in kwargs.items()
            if name in self._arguments or name in ("attention_mask", "cu_seqlens")
        }
        if "shared_kv_states" in kwargs:  # Borrowed keys come from the KV cache, so any tensor will do.
            placeholder = states.new_empty(1, 1, 0, 1) if self.attention.is_kv_shared_layer else None
            compiled_kwargs["shared_kv_states"] = {self.attention.layer_type: (placeholder, placeholder)}
        return self._compiled(flatten(states), *_map_tensors(flatten, args), **compiled_kwargs).view(
            states.shape
        )


class _OutputOnlyRunner(_LayerRunner):
    """For a layer that no later key depends on: only the nodes whose logits are read go through it."""

    def run(self, current: ForwardPass, states: Tensor, args: tuple, kwargs: dict[str, Any]) -> Tensor:
        writes_keys = not getattr(self.attention, "is_kv_shared_layer", False)
        try:
            if writes_keys:
                current.access = CacheAccess.WRITE_ONLY
                with suppress(KeysWritten):
                    self.original_forward(states, *args, **kwargs)
            if not current.step:
                return states
            indices = current.step.output_indices

            def select_outputs(tensor: Tensor) -> Tensor:
                if tensor.ndim != 3:
                    return tensor
                return tensor.expand(len(indices), -1, -1).take_along_dim(indices[..., None], dim=1)

            current.access = CacheAccess.READ_ONLY
            kwargs = kwargs | {
                name: _map_tensors(select_outputs, kwargs[name]) for name in self._arguments & kwargs.keys()
            }
            states = select_outputs(states) if writes_keys else states
            return super().run(current, states, _map_tensors(select_outputs, args), kwargs)
        finally:
            current.access = CacheAccess.READ_WRITE


def _forward_qwen_vision_attention(self: Any, hidden_states: Tensor, **kwargs: Any) -> Tensor:
    """The library's version splits the images by their lengths, which it reads back from the device."""
    if not torch.compiler.is_dynamo_compiling():
        return type(self).forward(self, hidden_states, **kwargs)
    query, key, value = self.qkv(hidden_states).unflatten(1, (3, self.num_heads, -1)).unbind(1)
    query, key = modeling_qwen3_vl.apply_rotary_pos_emb_vision(query, key, *kwargs["position_embeddings"])
    query, key, value = (states.transpose(0, 1)[None] for states in (query, key, value))
    attended, _ = attention_forward(self, query, key, value, None, scaling=self.scaling, is_causal=False)
    return self.proj(attended[0].flatten(1))


def replace_layer_forwards(network: Any, compiler: Compiler | None) -> None:
    """Make the decoder return states only for a step's outputs, and compile all layers with `compiler`."""
    decoder_layers = list(network.get_decoder().layers)
    last_writer = max(
        index
        for index, layer in enumerate(decoder_layers)
        if not getattr(layer.self_attn, "is_kv_shared_layer", False)
    )
    for index, layer in enumerate(decoder_layers):
        runner = _OutputOnlyRunner if index >= last_writer else _LayerRunner
        layer.forward = runner(layer, compiler, is_decoder_layer=True)
    for module in network.get_encoder("image").modules() if compiler else ():
        if isinstance(module, GradientCheckpointingLayer):
            module.forward = _LayerRunner(module, compiler, is_decoder_layer=False)
        elif isinstance(module, modeling_qwen3_vl.Qwen3VLVisionAttention):
            module.forward = MethodType(_forward_qwen_vision_attention, module)
