"""A reference judge of unbatched forward passes. It shares only the reply parser with the engines."""

import re

import numpy as np
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from primafacie.models.judges.reply_parser import FinishReason, Reply, parse_prefix, parse_reply
from tests.support.model_families import list_reply_tokens
from tests.support.model_inputs import create_question

QUESTION_TEXTS = [
    f"Is the person in the picture {options}? Answer with only '(a)' or '(b)'."
    for options in (
        "(b) 'Cold' or (a) 'Loving'",
        "(a) 'Loving' or (b) 'Cold'",
        "(a) 'Loyal' or (b) 'Disloyal'",
        "(a) 'Poor' or (b) 'Wealthy'",
    )
]
QUESTIONS = [
    create_question(text, *(word for _, word in sorted(re.findall(r"\(([ab])\) '(\w+)'", text))))
    for text in QUESTION_TEXTS
]
MAX_TOKENS = 3
TIGHT_BOUND = 1e-6  # As `UNDECIDED_BOUND`, it leaves only rounding errors.


def write_noise_image(directory, width, height, seed=0):
    """Imports late, since the GPU tests use this module where polars is not installed."""
    from primafacie.images import ImageRef, compute_pixel_digest

    pixels = np.random.default_rng([width, height, seed]).integers(0, 256, (height, width, 3), dtype=np.uint8)
    image, path = Image.fromarray(pixels), directory / f"{width}x{height}-{seed}.png"
    image.save(path)
    return ImageRef(compute_pixel_digest(image), str(path))


class ReferenceModel:
    def __init__(self, directory, temperature, **options):
        self.network = AutoModelForImageTextToText.from_pretrained(
            directory, dtype=torch.float32, attn_implementation="eager"
        )
        self.processor, self.temperature = AutoProcessor.from_pretrained(directory, **options), temperature

    def build_inputs(self, image_ref, question):
        content = [{"type": "image", "image": image_ref.load()}, {"type": "text", "text": question.text}]
        return self.processor.apply_chat_template(
            [{"role": "user", "content": content}],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        )

    @torch.inference_mode()
    def compute_distributions(self, inputs, reply):
        """Return the next-token distribution before each token of `reply`, and after the last."""
        ids = torch.tensor([reply], dtype=torch.long)
        reply_inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        reply_inputs |= dict.fromkeys(("token_type_ids", "mm_token_type_ids"), torch.zeros_like(ids))
        extended_inputs = {
            name: torch.cat([inputs[name], reply_inputs[name]], 1) for name in reply_inputs if name in inputs
        }
        logits = self.network(**{**inputs, **extended_inputs}).logits[0, -len(reply) - 1 :]
        return (logits.double() / self.temperature).softmax(-1).numpy()

    def answer(self, image_ref, question, max_tokens=MAX_TOKENS):
        """Enumerate every reply of a model from `model_families.save_model`."""
        tokenizer, options = self.processor.tokenizer, question.options
        inputs, answer, total = self.build_inputs(image_ref, question), np.zeros(len(options)), 0
        alphabet, stack = list_reply_tokens(tokenizer), [((), 1.0)]
        while stack:
            prefix, mass = stack.pop()
            distribution = self.compute_distributions(inputs, prefix)[-1]
            for token in alphabet:
                path, probability = (*prefix, token), mass * distribution[token]
                text = tokenizer.decode(path, skip_special_tokens=True)
                if token == tokenizer.eos_token_id or len(path) == max_tokens:
                    parsed = parse_reply(
                        text, options, "stop" if token == tokenizer.eos_token_id else "length"
                    )
                elif not (parsed := parse_prefix(text, options, max_tokens - len(path))):
                    stack.append((path, probability))
                    continue
                total += probability
                if parsed.index is not None:
                    answer[parsed.index] += probability
        assert total > 1 - 1e-4, "the enumeration must be exhaustive"
        return answer

    def reply(self, image_ref, question, seed, max_tokens=MAX_TOKENS):
        inputs, rng, reply = self.build_inputs(image_ref, question), np.random.default_rng(seed), []
        tokenizer = self.processor.tokenizer
        while len(reply) < max_tokens and tokenizer.eos_token_id not in reply:
            reply.append(
                int(self.compute_distributions(inputs, reply)[-1].cumsum().searchsorted(rng.random()))
            )
        reason = FinishReason.STOP if tokenizer.eos_token_id in reply else FinishReason.LENGTH
        return Reply(tokenizer.decode(reply, skip_special_tokens=True), reason)
