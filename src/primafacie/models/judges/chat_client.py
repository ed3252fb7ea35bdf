"""Client for the Chat Completions protocol, as OpenAI, Anthropic, Gemini and `vllm serve` implement it."""

import logging
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import httpx

from primafacie.config.credentials import find_secrets
from primafacie.config.network import NetworkConfig
from primafacie.config.server_models import ServerModelConfig
from primafacie.errors import UserError
from primafacie.http_client import TRANSIENT_STATUSES, HttpClient, TransientError
from primafacie.models.judges.base import Question
from primafacie.models.judges.reply_parser import FinishReason, Reply, parse_reply

# A shorter value, such as "EMPTY", is a placeholder; redacting it would damage replies.
MIN_SECRET_LENGTH = 8
# Gemini passes its native finish reasons through, alone or after "content_filter: ".
_BLOCKED_FINISH = re.compile(
    r"content_filter|refusal|safety|prohibited_content|blocklist|spii|recitation", re.IGNORECASE
)
_BLOCKED_REQUEST = re.compile(r"content_filter|content_policy_violation|PROHIBITED_CONTENT|\bSAFETY\b")
_FINISH_REASONS = {
    **dict.fromkeys(["stop", "eos", "eos_token", "end_turn", "stop_sequence"], FinishReason.STOP),
    **dict.fromkeys(["length", "max_tokens", "model_length"], FinishReason.LENGTH),
}
_ERROR_TEXT = re.compile(
    r"^\W*(?:\w*error|exception|traceback|http \d{3}|[45]\d\d\b|<!doctype|html\b)"
    r"|error (?:has )?occurred|(?:server|api|internal|upstream|proxy|network|connection|provider) error"
    r"|(?:encountered|had) an error|something went wrong|overloaded|rate.?limit|quota|too many requests"
    r"|(?:service|temporarily|currently) unavailable|bad gateway|timed out|timeout|(?:at|over) capacity"
    r"|(?:server|service|model) is (?:\w+ )?(?:busy|loading|unavailable)"
    r"|(?:try again|retry)(?: (?:later|in|after|shortly)|\W*$)|status(?: code)?:? [45]\d\d\b"
    r"|(?:request|generation|inference|connection) (?:has |was )?(?:failed|aborted|reset|refused|cancel)"
    r"|^\W*(?:failed|unable|could not) (?:to )?(?:process|load|fetch|download|decode|connect|generate|reach)"
    r"|(?:high|heavy) (?:demand|load|traffic)|\bupstream\b|resources?[ _](?:\w+ ){0,2}exhausted"
    r"|(?:insufficient|out of|not enough) (?:credits?|funds|balance|memory)|credit balance|payment required"
    r"|top up your|api[ _]key|^\W*(?:unauthorized|forbidden|access denied)|under maintenance"
    r"|(?:deadline|limit) (?:\w+ ){0,2}(?:exceeded|reached)|model (?:\S+ ){0,2}not (?:found|loaded)",
    re.IGNORECASE,
)
log = logging.getLogger(__name__)


class LogprobsRejectedError(UserError):
    """The server rejects requests for log-probabilities."""


class _ParameterRejectedError(Exception):
    """The request must be repeated without a parameter that the server rejects."""


@dataclass(frozen=True)
class Completion:
    """A reply, and its `logprobs.content` entries if each position has `top_logprobs`."""

    reply: Reply
    positions: list[dict[str, Any]] | None = None


def _read_key(model: ServerModelConfig) -> str | None:
    if not model.key_variable:
        return None
    key = os.environ.get(model.key_variable, "").strip()
    if not re.fullmatch(r"[!-~]+", key):
        raise UserError(
            f"{model.source} takes its key from the environment variable {model.key_variable}, which is "
            "not set or holds more than a key. Export it where snakemake runs."
        )
    return key


def _split_content(message: Mapping[str, Any]) -> tuple[str, str]:
    """Return the visible text and the refusal text of `message`. Reasoning parts are dropped."""
    content, refusal = message.get("content") or "", message.get("refusal") or ""
    if isinstance(content, str):
        return content, refusal
    parts = [{"text": part} if isinstance(part, str) else part for part in content]
    visible = [part for part in parts if part.get("type", "text") in ("text", "output_text")]
    text = "".join(part["text"] for part in visible if not part.get("thought"))
    return text, refusal + "".join(part["refusal"] for part in parts if part.get("type") == "refusal")


class ChatClient:
    """Sends one image and question per request, and retries transient failures. Thread-safe."""

    def __init__(self, model: ServerModelConfig, network: NetworkConfig) -> None:
        self.model = model
        key = _read_key(model)
        self._secrets = [
            text for text in (key or "", *find_secrets(model.options)) if len(text) >= MIN_SECRET_LENGTH
        ]
        self._client = HttpClient(
            **network.model_copy(update={"requests_per_second": model.requests_per_second}).model_dump(),
            headers={"Authorization": f"Bearer {key}"} if key else {},
            transient_statuses=TRANSIENT_STATUSES - {403},
        )
        # Each parameter that the server rejected, with its replacement name or None.
        self._replacements: dict[str, str | None] = {}

    def complete[T](
        self,
        image_url: str,
        question: Question,
        parameters: Mapping[str, Any],
        parse: Callable[[Completion], T],
    ) -> T:
        """Return `parse` of the first valid completion. `parse` may raise `TransientError` to retry."""
        content = [
            {"type": "image_url", "image_url": {"url": image_url}},
            {"type": "text", "text": question.text},
        ]
        body = {"model": self.model.source, "messages": [{"role": "user", "content": content}]}
        names = {name: self._replacements.get(name, name) for name in parameters}
        defaults = {name: parameters[original] for original, name in names.items() if name}
        sent = {name: value for name, value in (defaults | self.model.options).items() if value is not None}

        def handle_response(response: httpx.Response) -> T:
            if not response.is_success:
                return parse(self._handle_rejection(response, sent))
            try:
                return parse(self._parse_completion(response.json(), question))
            except (ValueError, LookupError, TypeError, AttributeError):
                raise TransientError("a response that is not a chat completion") from None

        try:
            return self._client.request(
                "POST", f"{self.model.url}/chat/completions", handle_response, json=body | sent
            )
        except _ParameterRejectedError:
            return self.complete(image_url, question, parameters, parse)

    def _redact(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[key]")
        return text

    def _parse_completion(self, body: dict[str, Any], question: Question) -> Completion:
        if (body.get("promptFeedback") or {}).get("blockReason"):
            return Completion(Reply("", FinishReason.REFUSAL))
        choice = body["choices"][0]
        text, refusal = _split_content(choice.get("message") or {})
        finish = str(choice.get("finish_reason") or "").lower()
        if refusal or _BLOCKED_FINISH.search(finish):
            # Text that a filter interrupted is not the model's answer.
            return Completion(Reply(self._redact(refusal), FinishReason.REFUSAL))
        if body.get("error") or choice.get("error") or re.search("error|abort|cancel|insufficient", finish):
            raise TransientError("a reply that the server aborted")
        finish_reason = _FINISH_REASONS.get(finish)
        if not text.strip() and finish_reason == FinishReason.LENGTH and "\n" not in text:
            raise UserError(
                f"{self.model.source} used up its tokens before it replied, as models that reason first do. "
                "Turn that off in its `options`, or set `logprobs: false` and raise faces.judging.max_tokens."
            )
        if not text.strip() and finish_reason != FinishReason.LENGTH:
            raise TransientError("an empty reply")
        has_no_tokens = (body.get("usage") or {}).get("completion_tokens") == 0  # The model wrote none of it.
        if (has_no_tokens or _ERROR_TEXT.search(text)) and parse_reply(text, question.options).index is None:
            raise TransientError(f"an error message in place of a reply: {self._redact(text)[:100]!r}")
        positions = (choice.get("logprobs") or {}).get("content")
        has_logprobs = positions and all(position.get("top_logprobs") for position in positions)
        return Completion(Reply(self._redact(text), finish_reason), positions if has_logprobs else None)

    def _handle_rejection(self, response: httpx.Response, sent: Mapping[str, Any]) -> Completion:
        """Return a refusal for a content filter's block. Any other rejection raises."""
        model, status = self.model, response.status_code
        message = " ".join(self._redact(response.text).split())
        if status == 400 and _BLOCKED_REQUEST.search(message):
            return Completion(Reply("", FinishReason.REFUSAL))
        # A validation error may echo the whole request, where every parameter appears as a key.
        named = {
            name
            for name in sent.keys() - model.options.keys()
            if re.search(
                rf"\b{name.replace('_', '_?')}\b(?!\\?['\"]: ?(?:[\d-]|true))", message, re.IGNORECASE
            )
        }
        if status in (400, 422):
            replacements: dict[str, str | None] = dict.fromkeys(named & {"seed", "top_p"})
            if "max_tokens" in named and "max_completion_tokens" in message:
                replacements["max_tokens"] = "max_completion_tokens"
            if replacements:
                log.info(
                    "%s rejects %s; adapting its requests.", model.source, ", ".join(sorted(replacements))
                )
                self._replacements |= replacements
                raise _ParameterRejectedError
        if status in (400, 403, 422) and named & {"logprobs", "top_logprobs"}:
            raise LogprobsRejectedError(
                f"{model.source} rejects log-probabilities (HTTP {status}). Set `logprobs: false`."
            )
        if status in (401, 403):
            # The server's message often quotes a part of the key.
            raise UserError(
                f"{model.url} refused access to {model.source} (HTTP {status}). "
                "Check the key, and that `key_variable` names the variable that holds it."
            )
        hint = "Check the entry's `url`, `source` and `options`."
        if "temperature" in named:
            hint = "If the model takes no temperature, set `options: {temperature: null}` in its entry."
        raise UserError(
            f"{model.url} rejected a request for {model.source} (HTTP {status}): {message[:300]} {hint}"
        )
