"""The six judges' architectures at their real sizes, for random weights.

The sizes come from transformers' conversion scripts and public copies of the configs.
"""

from tests.support import model_families
from tests.support.model_families import ModelSize


def _build_text_size(layers, hidden, mlp, heads, kv_heads, head_size, vocabulary, **others):
    return {
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": mlp,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head_size,
        "vocab_size": vocabulary,
        "initializer_range": 0.02,
        "max_position_embeddings": 32768,
    } | others


def _build_vision_size(layers, hidden, mlp, heads, **others):
    names = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads")
    return dict(zip(names, (layers, hidden, mlp, heads), strict=True)) | others


def _build_sliding_layers(window, layer_count):
    return {
        "sliding_window": window,
        "layer_types": (["sliding_attention"] * 5 + ["full_attention"]) * (layer_count // 6),
    }


_M_ROPE = {
    "rope_type": "default",
    "rope_theta": 5e6,
    "mrope_section": [24, 20, 20],
    "mrope_interleaved": True,
}
_GEMMA_4 = {
    "num_kv_shared_layers": 18,
    "global_head_dim": 512,
    "hidden_size_per_layer_input": 256,
    "vocab_size_per_layer_input": 262144,
    "final_logit_softcapping": 30.0,
}
_QWEN_TOWER = {"depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "num_heads": 16, "patch_size": 16}
_QWEN_TOWER |= {
    "out_hidden_size": 4096,
    "num_position_embeddings": 2304,
    "deepstack_visual_indexes": [8, 16, 24],
}

JUDGES = {
    "gemma-3-12b": (
        model_families.build_gemma3,
        ModelSize(
            _build_text_size(
                48,
                3840,
                15360,
                16,
                8,
                256,
                262208,
                query_pre_attn_scalar=256,
                **_build_sliding_layers(1024, 48),
            ),
            _build_vision_size(27, 1152, 4304, 16, image_size=896, patch_size=14, vision_use_head=False),
            {"size": {"height": 896, "width": 896}},
            image_tokens=256,
        ),
    ),
    "gemma-4-e4b": (
        model_families.build_gemma4,
        ModelSize(
            _build_text_size(
                42, 2560, 10240, 8, 2, 256, 262144, **_GEMMA_4, **_build_sliding_layers(512, 42)
            ),
            _build_vision_size(
                16,
                768,
                3072,
                12,
                num_key_value_heads=12,
                head_dim=64,
                patch_size=16,
                position_embedding_size=10240,
                use_clipped_linears=True,
            ),
            {"patch_size": 16, "max_soft_tokens": 280},
        ),
    ),
    "llava-1.6-7b": (
        model_families.build_llava_next,
        ModelSize(
            _build_text_size(32, 4096, 14336, 32, 8, 128, 32064, sliding_window=None),
            _build_vision_size(24, 1024, 4096, 16, image_size=336, patch_size=14),
        ),
    ),
    "qwen3-vl-8b": (
        model_families.build_qwen3_vl,
        ModelSize(
            _build_text_size(36, 4096, 12288, 32, 8, 128, 151936, rope_parameters=_M_ROPE), _QWEN_TOWER
        ),
    ),
    "pixtral-12b": (
        model_families.build_pixtral,
        ModelSize(
            _build_text_size(40, 5120, 14336, 32, 8, 128, 131072),
            _build_vision_size(24, 1024, 4096, 16, image_size=1024, patch_size=16),
        ),
    ),
    "internvl3.5-8b": (
        model_families.build_internvl,
        ModelSize(
            _build_text_size(36, 4096, 12288, 32, 8, 128, 151936),
            _build_vision_size(24, 1024, 4096, 16, image_size=[448, 448], patch_size=[14, 14]),
            {"max_patches": 12},
            image_tokens=256,
        ),
    ),
}
