"""Prompt rendering and tokenization, shared by the local engines."""

from __future__ import annotations

import copy
import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from os.path import commonprefix
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import TemplateError
from PIL.Image import Image
from transformers import AutoProcessor

from primafacie.errors import UserError
from primafacie.models.judges.chat_template import DEFAULT_VARIABLES, build_messages, fix_template_date
from primafacie.models.judges.reply_search import ReplySearch, Tokens
from primafacie.models.judges.reply_text import is_reasoning_delimiter, normalize_reply

if TYPE_CHECKING:
    from primafacie.config.chat_models import ChatModelConfig


@dataclass(frozen=True)
class SplitPrompts:
    """Tokenized prompts as their common prefix, which has the image placeholder, and their suffixes."""

    shared: Tokens
    suffixes: list[Tokens]


class _LockedTokenizer:
    """Lets a processor transform images in several threads while it tokenizes in one at a time."""

    def __init__(self, tokenizer: Any, lock: threading.Lock) -> None:
        self._tokenizer, self._lock = tokenizer, lock

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tokenizer, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            return self._tokenizer(*args, **kwargs)


class PromptBuilder:
    """Builds prompts of one user turn, image first, with the model's chat template."""

    def __init__(self, model: ChatModelConfig, model_directory: Path) -> None:
        self.source, self.options = model.source, model.processor
        try:
            self.processor = AutoProcessor.from_pretrained(model_directory)
        except (OSError, ValueError) as error:
            raise UserError(
                f"{model.source} has no processor that transformers can load: {error} "
                "Save the processor beside the weights."
            ) from None
        if not (hasattr(self.processor, "image_processor") and self.processor.chat_template):
            raise UserError(
                f"{model.source} is missing an image processor or a chat template. "
                "Use an instruction-tuned vision-language model, saved with its processor."
            )
        valid_names = self.processor.image_processor.valid_kwargs.__annotations__
        if unknown := sorted(set(self.options) - set(valid_names)):
            raise UserError(
                f"`processor` of {model.source} sets {unknown[0]}, which its image processor would ignore. "
                f"It takes: {', '.join(sorted(valid_names))}."
            )
        template = self.processor.chat_template
        self.processor.chat_template = fix_template_date(
            template["default"] if isinstance(template, dict) else template
        )
        self._system_prompt = model.system_prompt
        self._variables = self._select_variables(model.template_arguments)
        self.tokenizer = self.processor.tokenizer
        added = self.tokenizer.added_tokens_decoder.items()
        self._special_tokens = {token_id: token.content for token_id, token in added if token.special}
        self._lock = threading.Lock()  # Images are prepared in threads, and a tokenizer is not safe in them.
        self._unlocked_processor = copy.copy(self.processor)
        self._unlocked_processor.tokenizer = _LockedTokenizer(self.tokenizer, self._lock)
        self.encode_prompt = cache(self._encode_prompt)
        self.label_prefix = self._find_label_prefix()

    def _select_variables(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return the defaults that the template names, overridden by the entry's `template_arguments`."""
        names = set(re.findall(r"\w+", self.processor.chat_template))
        if unknown := sorted(arguments.keys() - names):
            raise UserError(
                f"`template_arguments` of {self.source} sets {unknown[0]}, which its chat template "
                "would ignore. Remove it from the catalogue entry."
            )
        return {name: value for name, value in DEFAULT_VARIABLES.items() if name in names} | arguments

    def _find_label_prefix(self) -> Tokens:
        """Return the tokens before the letter in the canonical spelling of the reply "(a)"."""
        prompt = self.render_prompt("Why?")
        before, after = (
            self.tokenizer.encode(text, add_special_tokens=False)
            for text in (prompt, prompt + ("(a" if prompt[-1].isspace() else " (a"))
        )
        return tuple(after[len(before) : -1])

    def create_search(self, eos_token_ids: int | list[int] | None, max_tokens: int) -> ReplySearch:
        """Return a search whose replies end at the tokenizer's EOS or the generation config's."""
        configured = eos_token_ids if isinstance(eos_token_ids, list) else [eos_token_ids]
        return ReplySearch(self.decode, {self.tokenizer.eos_token_id, *configured} - {None}, max_tokens)

    def render_prompt(self, question: str) -> str:
        """Return the prompt text for `question`.

        Raises:
            UserError: If the template fails, omits an input or opens a reasoning block, or if
                `question` contains a special token.
        """
        if special_token := next(filter(question.__contains__, self._special_tokens.values()), None):
            raise UserError(
                f"{self.source} would read {special_token} as a special token. Remove it from: {question}"
            )
        try:
            text = self.processor.apply_chat_template(
                build_messages(question, self._system_prompt),
                add_generation_prompt=True,
                tokenize=False,
                **self._variables,
            )
        except (TemplateError, TypeError) as error:
            raise UserError(
                f"The chat template of {self.source} failed: {error}. "
                "Check `system_prompt` and `template_arguments` in its catalogue entry."
            ) from None
        if question.strip() not in text:
            raise UserError(f"The chat template of {self.source} omits the question. Correct the template.")
        if self._system_prompt and self._system_prompt.strip() not in text:
            raise UserError(
                f"The chat template of {self.source} ignores `system_prompt`. Remove it from the catalogue "
                "entry, and put its text in `faces.question.template`."
            )
        _, is_reasoning = normalize_reply(text.rpartition(question.strip())[2])
        if is_reasoning:
            raise UserError(
                f"The chat template of {self.source} opens a reasoning block, so its replies start with no "
                "answer. Turn thinking off under `template_arguments`, use the model's Instruct variant, "
                "or run it behind a server with a larger `faces.judging.max_tokens`."
            )
        return text

    def _needs_bos_token(self, text: str) -> bool:
        """Return False if the template wrote the BOS token, which must not be added twice."""
        return not (self.tokenizer.bos_token and text.startswith(self.tokenizer.bos_token))

    def _encode_prompt(self, question: str) -> Tokens:
        with self._lock:
            text = self.render_prompt(question)
            return tuple(self.tokenizer.encode(text, add_special_tokens=self._needs_bos_token(text)))

    def split_prompts(self, questions: Sequence[str]) -> SplitPrompts:
        """Split the prompts of `questions` where they first differ. No suffix is empty."""
        tokens = [self.encode_prompt(question) for question in questions]
        shared_length = len(commonprefix([ids[:-1] for ids in tokens]))  # noqa: RUF071
        return SplitPrompts(tokens[0][:shared_length], [ids[shared_length:] for ids in tokens])

    def build_inputs(self, image: Image, question: str) -> Any:
        """Return the processor outputs for an unpacked forward pass. Thread-safe."""
        with self._lock:
            text = self.render_prompt(question)
        return self._unlocked_processor(
            text=text,
            images=[image],
            add_special_tokens=self._needs_bos_token(text),
            return_tensors="pt",
            **self.options,
        )

    def get_prefix_length(self, expanded: Sequence[int], suffix: Tokens) -> int:
        """Return the token count before `suffix` in `expanded`, a prompt with its image tokens expanded."""
        if tuple(expanded[-len(suffix) :]) != suffix:
            raise UserError(
                f"{self.source} changes the question's tokens when it adds the image, so questions cannot "
                "share an image. Its chat template must put the image first; or run it behind a server."
            )
        return len(expanded) - len(suffix)

    def decode(self, reply: Sequence[int]) -> str:
        """Return the text of the tokens `reply`, without special tokens other than reasoning delimiters."""
        special = self._special_tokens
        kept = [token for token in reply if token not in special or is_reasoning_delimiter(special[token])]
        with self._lock:
            return self.tokenizer.decode(kept, skip_special_tokens=special.keys().isdisjoint(kept))
