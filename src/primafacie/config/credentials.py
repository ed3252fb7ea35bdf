"""Detection of credentials in free-form option mappings."""

import re
from collections.abc import Iterator
from typing import Any

_SECRET_NAME = re.compile(
    r"(?:^|_)(?:secrets?|password|passwd|passphrase|credentials?|authorization|auth|bearer|cookie|signature"
    r"|jwt|apikey|apitoken|accesstoken)(?:_|$)"
    r"|^key$|(?:api|access|private|subscription|license|account|app|client|master|virtual|functions)_keys?(?:_|$)"
    r"|(?:^|_)token$"
)
_VOCABULARY_TOKEN = re.compile(r"(?:bos|eos|pad|unk|sep|cls|mask|stop|start|end|image|video|audio)_token$")
KEY_PATTERN = re.compile(r"\b(?:sk-[\w-]{16,}|hf_\w{20,}|AIza[\w-]{30,})")
_SECRET_VALUE = re.compile(
    rf"{KEY_PATTERN.pattern}|^(?:Bearer|Basic) \S{{8,}}$"
    r"|^https?://(?:[^/]*@|.*[?&][\w-]*(?i:key|token|sig|secret|password|auth|code)[\w-]*=)"
)


def _is_secret(name: object, value: Any) -> bool:
    if value is None or isinstance(value, bool):
        return False
    snake_case = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", str(name)).lower()
    if _SECRET_NAME.search(snake_case) and not _VOCABULARY_TOKEN.search(snake_case):
        return True
    return isinstance(value, str) and bool(_SECRET_VALUE.search(value))


def remove_secrets(options: Any) -> Any:
    """Return a copy of `options` without credentials, nor the containers that held only credentials."""
    if isinstance(options, dict):
        public = {
            name: remove_secrets(value) for name, value in options.items() if not _is_secret(name, value)
        }
        return {name: value for name, value in public.items() if value or not options[name]}
    if isinstance(options, list):
        return [remove_secrets(value) for value in options if not _is_secret("", value)]
    return options


def find_secrets(options: Any, name: object = "", is_inside_secret: bool = False) -> Iterator[str]:
    """Yield the strings that `remove_secrets` removes, without an authentication scheme."""
    is_secret = is_inside_secret or _is_secret(name, options)
    if isinstance(options, dict):
        for key, value in options.items():
            yield from find_secrets(value, key, is_secret)
    elif isinstance(options, list):
        for value in options:
            yield from find_secrets(value, "", is_secret)
    elif is_secret:
        yield re.sub(r"^(?:Bearer|Basic) ", "", str(options))
