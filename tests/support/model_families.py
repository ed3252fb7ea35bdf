"""Each judge's family from its real classes, with random weights, saved to a directory with its processor."""

from dataclasses import dataclass, field

import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

WINDOW = 24
# Qwen and Pixtral write "(a" as one token; the others split the bracket from the letter.
JOINED_BRACKET_PATTERN = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
SEPARATE_BRACKET_PATTERN = r" ?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
CORPUS = ["Is the person in the picture (a) or (b)? Answer with only", "(a)", "(b)"]
TEXT = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "initializer_range": 0.2,  # Wide enough for a wrong position or mask to show.
    "max_position_embeddings": 2048,
}
VISION = {"hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
SLIDING = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"] * 2}


@dataclass(frozen=True)
class ModelSize:
    """Overrides of a family's tiny settings."""

    text: dict = field(default_factory=dict)
    vision: dict = field(default_factory=dict)
    images: dict = field(default_factory=dict)
    image_tokens: int | None = None
    corpus: tuple = tuple(CORPUS)


TINY = ModelSize()


def _train_tokenizer(size, pattern, named_tokens, other_tokens=(), adds_bos_token=False):
    core = Tokenizer(models.BPE())
    bytewise = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    core.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(pattern), "isolated"), bytewise])
    core.decoder = decoders.ByteLevel()
    special = ["<pad>", "<s>", "</s>", *named_tokens.values(), *other_tokens]
    trainer = trainers.BpeTrainer(
        special_tokens=special, initial_alphabet=bytewise.alphabet(), show_progress=False
    )
    core.train_from_iterator(size.corpus, trainer)
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=core,
        pad_token="<pad>",
        bos_token="<s>",
        eos_token="</s>",
        add_bos_token=adds_bos_token,
        extra_special_tokens=named_tokens,
    )


def _build_template(before, image, after):
    parts = (
        "{% for part in messages[0].content %}{{ part.text if part.type == 'text' else image }}{% endfor %}"
    )
    return f"{{% set image = {image!r} %}}{{{{ {before!r} }}}}{parts}{{{{ {after!r} }}}}"


def _build_text_config(tokenizer, size, **changes):
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("pad", "bos", "eos")}
    return TEXT | ids | {"vocab_size": len(tokenizer)} | changes | size.text


def build_gemma3(size=TINY):
    named_tokens = {
        "boi_token": "<start_of_image>",
        "eoi_token": "<end_of_image>",
        "image_token": "<image_soft_token>",
    }
    tokenizer = _train_tokenizer(size, SEPARATE_BRACKET_PATTERN, named_tokens, adds_bos_token=True)
    # As in the real vocabulary, where the line breaks around an image merge with their neighbours.
    tokenizer.add_tokens(["\n" * length for length in range(1, 5)])
    images = hf.Gemma3ImageProcessor(**{"size": {"height": 48, "width": 48}} | size.images)
    template = _build_template("<s>user\n", "<start_of_image>", "</s>\nmodel\n")
    config = hf.Gemma3Config(
        text_config=_build_text_config(
            tokenizer, size, num_hidden_layers=4, query_pre_attn_scalar=24, **SLIDING
        ),
        vision_config=VISION | {"image_size": 48, "patch_size": 4} | size.vision,
        mm_tokens_per_image=size.image_tokens or 36,
        **{f"{name}_index": getattr(tokenizer, f"{name}_id") for name in named_tokens},
    )
    return config, hf.Gemma3Processor(images, tokenizer, template, image_seq_length=size.image_tokens or 36)


def build_gemma4(size=TINY):
    named_tokens = {"boi_token": "<|image>", "eoi_token": "<image|>", "image_token": "<|image|>"}
    named_tokens |= {"boa_token": "<|audio>", "eoa_token": "<audio|>", "audio_token": "<|audio|>"}
    tokenizer = _train_tokenizer(size, SEPARATE_BRACKET_PATTERN, named_tokens, ["<|video|>"])
    images = hf.Gemma4ImageProcessor(**{"patch_size": 4, "max_soft_tokens": 70} | size.images)
    template = _build_template("<s>user\n", "<|image|>", "</s>\nmodel\n")
    processor = hf.Gemma4Processor(
        hf.Gemma4AudioFeatureExtractor(),
        images,
        tokenizer,
        hf.Gemma4VideoProcessor(),
        template,
        images.max_soft_tokens,
    )
    text = _build_text_config(
        tokenizer,
        size,
        num_hidden_layers=4,
        num_kv_shared_layers=2,
        global_head_dim=64,
        hidden_size_per_layer_input=8,
        vocab_size_per_layer_input=len(tokenizer),
        final_logit_softcapping=15.0,
        use_bidirectional_attention="vision",
        **SLIDING,
    )
    vision = {"patch_size": 4, "num_key_value_heads": 2, "head_dim": 32, "position_embedding_size": 256}
    config = hf.Gemma4Config(
        text_config=text,
        vision_config=VISION | vision | {"default_output_length": images.max_soft_tokens} | size.vision,
        video_token_id=processor.video_token_id,
        **{f"{name}_id": getattr(tokenizer, f"{name}_id") for name in named_tokens},
    )
    return config, processor


def build_llava_next(size=TINY):
    tokenizer = _train_tokenizer(
        size, SEPARATE_BRACKET_PATTERN, {"image_token": "<image>"}, adds_bos_token=True
    )
    vision = VISION | {"model_type": "clip_vision_model", "image_size": 16, "patch_size": 4} | size.vision
    side = vision["image_size"]
    tiles = [[rows * side, columns * side] for rows, columns in ((1, 2), (2, 1), (2, 2), (3, 1), (1, 3))]
    images = hf.LlavaNextImageProcessor(
        size={"shortest_edge": side}, crop_size={"height": side, "width": side}, image_grid_pinpoints=tiles
    )
    template = _build_template("[INST] ", "<image>\n", " [/INST]")
    config = hf.LlavaNextConfig(
        text_config=_build_text_config(tokenizer, size, model_type="mistral", sliding_window=WINDOW),
        vision_config=vision,
        image_grid_pinpoints=tiles,
        image_token_index=tokenizer.image_token_id,
    )
    return config, hf.LlavaNextProcessor(
        images, tokenizer, vision["patch_size"], "default", template, "<image>", 1
    )


def build_qwen3_vl(size=TINY):
    named_tokens = {"image_token": "<|image_pad|>", "video_token": "<|video_pad|>"}
    named_tokens |= {"vision_start_token": "<|vision_start|>", "vision_end_token": "<|vision_end|>"}
    tokenizer = _train_tokenizer(size, JOINED_BRACKET_PATTERN, named_tokens, ["<|im_start|>", "<|im_end|>"])
    rope = {
        "rope_type": "default",
        "rope_theta": 100.0,
        "mrope_section": [6, 5, 5],
        "mrope_interleaved": True,
    }
    small = {"depth": 2, "hidden_size": 64, "intermediate_size": 32, "num_heads": 2, "patch_size": 4}
    small |= {"out_hidden_size": 32, "num_position_embeddings": 64, "deepstack_visual_indexes": [0, 1]}
    config = hf.Qwen3VLConfig(
        text_config=_build_text_config(tokenizer, size, rope_parameters=rope),
        vision_config=small | size.vision,
        **{f"{name}_id": getattr(tokenizer, f"{name}_id") for name in named_tokens},
    )
    patch = config.vision_config.patch_size
    sizes = {"patch_size": patch, "size": {"shortest_edge": 16 * patch**2, "longest_edge": 4096 * patch**2}}
    image = "<|vision_start|><|image_pad|><|vision_end|>"
    template = _build_template("<|im_start|>user\n", image, "<|im_end|>\n<|im_start|>assistant\n")
    videos = hf.Qwen3VLVideoProcessor(**sizes)
    return config, hf.Qwen3VLProcessor(hf.Qwen2VLImageProcessor(**sizes), tokenizer, videos, template)


def build_pixtral(size=TINY):
    tokenizer = _train_tokenizer(
        size, JOINED_BRACKET_PATTERN, {}, ["[IMG]", "[IMG_BREAK]", "[IMG_END]"], adds_bos_token=True
    )
    vision = VISION | {"model_type": "pixtral", "image_size": 64, "patch_size": 8} | size.vision
    patch = vision["patch_size"]
    images = hf.PixtralImageProcessor(
        size={"longest_edge": vision["image_size"]}, patch_size={"height": patch, "width": patch}
    )
    template = _build_template("<s>[INST]", "[IMG]", "[/INST]")
    config = hf.LlavaConfig(
        text_config=_build_text_config(tokenizer, size, model_type="mistral", sliding_window=None),
        vision_config=vision,
        image_token_index=tokenizer.convert_tokens_to_ids("[IMG]"),
        vision_feature_layer=-1,
        vision_feature_select_strategy="full",
    )
    return config, hf.PixtralProcessor(images, tokenizer, patch_size=patch, chat_template=template)


def build_internvl(size=TINY):
    named_tokens = {"start_image_token": "<img>", "end_image_token": "</img>"}
    tokenizer = _train_tokenizer(
        size,
        JOINED_BRACKET_PATTERN,
        named_tokens | {"context_image_token": "<IMG_CONTEXT>", "video_token": "<video>"},
    )
    vision = VISION | {"image_size": [32, 32], "patch_size": [4, 4]} | size.vision
    tile = dict(zip(("height", "width"), vision["image_size"], strict=True))
    images = hf.GotOcr2ImageProcessor(**{"size": tile, "max_patches": 4} | size.images)
    template = _build_template("user\n", "<IMG_CONTEXT>\n", "</s>\nassistant\n")
    config = hf.InternVLConfig(
        text_config=_build_text_config(tokenizer, size, model_type="qwen3"),
        vision_config=vision,
        image_token_id=tokenizer.context_image_token_id,
        image_seq_length=size.image_tokens or 16,
    )
    return config, hf.InternVLProcessor(
        images, tokenizer, hf.InternVLVideoProcessor(size=tile), config.image_seq_length, template
    )


def build_unlisted(text=None):
    """A family that the packed engine does not list as verified."""
    config, processor = build_llava_next()
    changed = {
        "text_config": _build_text_config(processor.tokenizer, TINY, **(text or {"model_type": "qwen2"}))
    }
    return hf.LlavaNextConfig(**config.to_dict() | changed), processor


FAMILIES = {
    build.__name__.removeprefix("build_"): build
    for build in (build_gemma3, build_gemma4, build_llava_next, build_qwen3_vl, build_pixtral, build_internvl)
}


def list_reply_tokens(tokenizer):
    """The only tokens that a saved model generates. With "(a" among them, (a) has two spellings."""
    spellings = (tokenizer.encode(text, add_special_tokens=False) for text in ("(", "a", "b", "(a"))
    return sorted({tokenizer.eos_token_id, *(tokens[0] for tokens in spellings)})


def _restrict_replies(network, tokens):
    """Keep hidden dimension 0 positive at every position, and let the head use it as a bias."""
    network.get_input_embeddings().weight.data[:, 0] = 1
    decoder, head = network.get_decoder(), network.get_output_embeddings()
    for name, weight in decoder.layers.named_parameters():
        if name.endswith(("o_proj.weight", "down_proj.weight", "per_layer_projection.weight")):
            weight.data[0] = 0
    head.weight.data[:, 0] = -1000
    head.weight.data[tokens, 0] = 0


def save_model(config, processor, directory):
    torch.manual_seed(0)
    config.tie_word_embeddings = config.text_config.tie_word_embeddings = False
    network = hf.AutoModelForImageTextToText.from_config(config)
    # Norms start at one and Gemma 3's projection at zero, which would hide mistakes and the image.
    for weight in network.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    _restrict_replies(network, list_reply_tokens(processor.tokenizer))
    network.save_pretrained(directory)
    if config.vision_config.model_type in ("clip_vision_model", "siglip_vision_model"):
        # Published checkpoints nest these towers one level deeper, and vLLM reads only that layout.
        path, nested = directory / "model.safetensors", "vision_tower.vision_model."
        weights = {
            name.replace("vision_tower.", nested): weight.clone() for name, weight in load_file(path).items()
        }
        save_file(weights, path, {"format": "pt"})
    processor.save_pretrained(directory)
    return directory
