"""The real diffusers pipelines, tiny and with random weights, saved to a directory without any download."""

import torch
from tokenizers.pre_tokenizers import ByteLevel

SIZES = {"portrait_size": [64, 64], "full_body_size": [64, 96]}


def _build_byte_tokenizer(*special, **options):
    from transformers import Qwen2Tokenizer

    vocabulary = {
        token: index for index, token in enumerate([*sorted(ByteLevel.alphabet()), "<|endoftext|>", *special])
    }
    return Qwen2Tokenizer(vocab=vocabulary, merges=[], extra_special_tokens=list(special), **options)


def _reinitialize_weights(network):
    """As initialised, the reference moves pixels by 1/255 at most, so a wrong one would not show."""
    for parameter in network.parameters():
        if parameter.ndim > 1:
            torch.nn.init.normal_(parameter, std=0.3)
    return network


def assemble_klein_pipeline(text_encoder, transformer, vae):
    import diffusers

    return diffusers.Flux2KleinPipeline(
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True),
        vae=vae.eval(),
        text_encoder=text_encoder.eval(),
        tokenizer=_build_byte_tokenizer(chat_template="{{ messages[0]['content'] }}"),
        transformer=transformer.eval(),
        is_distilled=True,
    )


def build_tiny_klein():
    import diffusers
    from transformers import Qwen3Config, Qwen3ForCausalLM

    torch.manual_seed(0)
    text = Qwen3Config(
        vocab_size=257,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=28,  # The pipeline reads layers 9, 18 and 27.
        num_attention_heads=2,
        num_key_value_heads=2,
        head_dim=8,
        initializer_range=0.3,
    )
    transformer = diffusers.Flux2Transformer2DModel(
        patch_size=1,
        in_channels=16,
        num_layers=1,
        num_single_layers=1,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=48,
        timestep_guidance_channels=32,
        axes_dims_rope=(4, 4, 4, 4),
        guidance_embeds=False,
    )
    vae = diffusers.AutoencoderKLFlux2(
        block_out_channels=(8, 8, 8, 8), layers_per_block=1, latent_channels=4, norm_num_groups=2
    )
    return assemble_klein_pipeline(
        Qwen3ForCausalLM(text), _reinitialize_weights(transformer), _reinitialize_weights(vae)
    )


def save_tiny_klein(directory):
    """Save a `Flux2KleinPipeline`, and return its catalogue entry."""
    build_tiny_klein().save_pretrained(directory)
    return _build_entry(directory, "flux2_klein")


def save_tiny_qwen_edit(directory):
    """Save a `QwenImageEditPlusPipeline`, and return its catalogue entry."""
    import diffusers
    import transformers

    torch.manual_seed(0)
    special = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
    tokenizer = _build_byte_tokenizer(*special)
    start, end, image, video = tokenizer.convert_tokens_to_ids(special)
    small = {"hidden_size": 16, "intermediate_size": 16}
    config = transformers.Qwen2_5_VLConfig(
        text_config=small
        | {
            "vocab_size": len(tokenizer),
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "num_key_value_heads": 2,
            "bos_token_id": None,
            "eos_token_id": None,
            "rope_parameters": {"rope_type": "default", "mrope_section": [1, 1, 2], "rope_theta": 1e6},
        },
        vision_config=small | {"depth": 1, "num_heads": 2, "out_hidden_size": 16},
        vision_start_token_id=start,
        vision_end_token_id=end,
        image_token_id=image,
        video_token_id=video,
    )
    transformer = diffusers.QwenImageTransformer2DModel(
        patch_size=2,
        in_channels=16,
        out_channels=4,
        num_layers=1,
        attention_head_dim=16,
        num_attention_heads=1,
        joint_attention_dim=16,
        axes_dims_rope=(8, 4, 4),
    )
    diffusers.QwenImageEditPlusPipeline(
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
        vae=diffusers.AutoencoderKLQwenImage(
            base_dim=2,
            z_dim=4,
            dim_mult=[1, 1, 1, 1, 1],
            num_res_blocks=1,
            temperal_downsample=[False] * 4,
            latents_mean=[0.0] * 4,
            latents_std=[1.0] * 4,
        ),
        text_encoder=transformers.Qwen2_5_VLForConditionalGeneration(config),
        tokenizer=tokenizer,
        processor=transformers.Qwen2VLProcessor(
            transformers.Qwen2VLImageProcessor(), tokenizer, transformers.Qwen2VLVideoProcessor()
        ),
        transformer=_reinitialize_weights(transformer),
    ).save_pretrained(directory)
    return _build_entry(directory, "qwen_edit") | {"guidance": 4}


def _build_entry(directory, pipeline):
    return {
        "kind": "diffusion",
        "source": str(directory),
        "pipeline": pipeline,
        "steps": 2,
        "batch": 2,
        "dtype": "float32",
        "gpus": 0,
        "memory_gb": 2,
        "random_weights": True,
    }


def build_tiny_synthesis_config(entry, **faces):
    """Return a config that synthesizes with this catalogue entry. `faces` extends the `faces` section."""
    synthesis = {"generator": "tiny", "editor": "tiny"} | SIZES | faces.pop("synthesis", {})
    defaults = {"source": "synthesize", "count": 2, "only_attributes": ["sunglasses", "streetwear"]}
    return {
        "branches": ["faces"],
        "models": {"tiny": entry},
        "faces": defaults | {"judges": ["siglip-b16"], "validate": False, "synthesis": synthesis} | faces,
    }
