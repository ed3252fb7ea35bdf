"""Edits on FLUX.2-klein with random weights: the generator against a loop of one pipeline call an image."""

import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import torch
from diffusers import AutoencoderKLFlux2, Flux2Transformer2DModel
from transformers import Qwen3Config, Qwen3ForCausalLM

from benchmarks._device import profile_kernels, sample_utilization
from primafacie.concurrency import prefetch_map
from primafacie.models.diffusion import KleinGenerator
from primafacie.models.image_generator import GenerationRequest
from tests.support import tiny_diffusion
from tests.support.model_inputs import write_image

NAME = "flux2-klein-4b"
STEPS, BATCH_SIZE, EDITS_PER_FACE = 4, 4, 16


def build_full_size_pipeline():
    text = Qwen3Config(
        hidden_size=2560,
        intermediate_size=9728,
        num_hidden_layers=36,
        num_attention_heads=32,
        num_key_value_heads=8,
        head_dim=128,
        tie_word_embeddings=True,
    )
    with torch.device("cuda"):
        transformer = Flux2Transformer2DModel(
            num_layers=5,
            num_single_layers=20,
            num_attention_heads=24,
            joint_attention_dim=7680,
            guidance_embeds=False,
        ).bfloat16()
        return tiny_diffusion.assemble_klein_pipeline(
            Qwen3ForCausalLM(text).bfloat16(), transformer, AutoencoderKLFlux2().bfloat16()
        )


def count_operations(pipeline, side):
    """Return the FLOP of the transformer's blocks for one edit. The VAE is not counted."""
    transformer = pipeline.transformer
    tokens = pipeline.tokenizer_max_length + 2 * (side // (2 * pipeline.vae_scale_factor)) ** 2
    # A token goes through one of a double block's two streams.
    weight_count = sum(weight.numel() for weight in transformer.transformer_blocks.parameters()) / 2
    weight_count += sum(weight.numel() for weight in transformer.single_transformer_blocks.parameters())
    block_count = transformer.config.num_layers + transformer.config.num_single_layers
    return STEPS * tokens * (2 * weight_count + 4 * block_count * transformer.inner_dim * tokens)


def run_synthesis(matrix_rate, seconds, tiny, exclusive):
    """Return the report's lines. `exclusive()` is entered around all that is timed."""
    pipeline, side = (tiny_diffusion.build_tiny_klein(), 64) if tiny else (build_full_size_pipeline(), 1024)
    pipeline.to("cuda" if torch.cuda.is_available() else "cpu").set_progress_bar_config(disable=True)
    with tempfile.TemporaryDirectory() as directory:
        requests = [
            GenerationRequest(f"Add cue {index}.", index, side, side, reference)
            for reference in (write_image(directory, side, side, seed) for seed in range(4))
            for index in range(EDITS_PER_FACE)
        ]

        def run_reference_loop(selected):
            for request in selected:
                pipeline(
                    image=request.reference.load(),
                    prompt=request.prompt,
                    num_inference_steps=STEPS,
                    guidance_scale=1,
                    generator=torch.Generator().manual_seed(request.seed),
                ).images[0].save(Path(directory, "plain.png"))

        def run_generator(selected):
            def save(item):
                item[1].save(Path(directory, f"{item[0]}.png"), compress_level=1)

            list(prefetch_map(save, enumerate(generator.generate_images(selected)), BATCH_SIZE))

        def time_edits(run, count):
            with sample_utilization() as utilization:
                start = time.perf_counter()
                run(requests[:count])
                seconds_per_edit = (time.perf_counter() - start) / count
            return seconds_per_edit, "".join(f", busy {value:.0f}%" for value in utilization)

        run_reference_loop(requests[:1])
        with exclusive():
            reference_seconds, reference_utilization = time_edits(run_reference_loop, BATCH_SIZE)
        start = time.perf_counter()
        generator = KleinGenerator(
            SimpleNamespace(source=NAME, steps=STEPS, guidance=1, batch=BATCH_SIZE, compile=True),
            pipeline,
        )
        run_generator(requests[-BATCH_SIZE:])
        warm_up_seconds = time.perf_counter() - start
        count = min(len(requests), BATCH_SIZE * max(1, round(2 * seconds / reference_seconds / BATCH_SIZE)))
        with exclusive():
            seconds_per_edit, utilization_text = time_edits(run_generator, count)
            profile = profile_kernels(lambda: run_generator(requests[:BATCH_SIZE]), BATCH_SIZE, 12)
    operations = count_operations(pipeline, side)
    return [
        f"{NAME}: {seconds_per_edit:.3f} s an edit over {count} edits{utilization_text}, "
        f"{operations / seconds_per_edit / matrix_rate:.0%} of the matrix-product rate",
        f"  {reference_seconds / seconds_per_edit:.2f} times as fast as a plain loop "
        f"({reference_seconds:.3f} s{reference_utilization}); "
        f"{operations / 1e12:.3g} TFLOP; compiling and warming up {warm_up_seconds:.0f} s",
        *profile,
    ]
