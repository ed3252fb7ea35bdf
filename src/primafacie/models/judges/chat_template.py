"""The conversation and the variables that a chat template is rendered with. It imports no model library."""

import json
import re
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

PROMPT_DATE = datetime(2025, 1, 1)
"""The date for templates that print one, which would otherwise change the prompt every day."""
DEFAULT_VARIABLES = {"enable_thinking": False, "thinking": False}
_AFFECTED_NAME = re.compile("|".join([*DEFAULT_VARIABLES, "strftime_now"]))
_DATE_DIRECTIVES = [*(f"%{letter}" for letter in "aAbBcdDeFHIjmMpRSTuwxXyYzZ"), "%-d", "%-m", "%-H", "%-I"]


def fix_template_date(template: str) -> str:
    """Shadow `strftime_now` with a macro for `PROMPT_DATE`, as transformers passes a template no function."""
    if "strftime_now" not in template:
        return template
    filters = "".join(
        f"|replace({directive!r}, {PROMPT_DATE.strftime(directive)!r})" for directive in _DATE_DIRECTIVES
    )
    return "{% macro strftime_now(format) %}{{ format" + filters + " }}{% endmacro %}{{ '' }}" + template


def build_messages(question: str, system_prompt: str | None) -> list[dict[str, Any]]:
    """Return one user turn, image first. Some Pixtral templates read a part's `content`, not its `text`."""

    def build_part(text: str) -> dict[str, str]:
        return {"type": "text", "text": text, "content": text}

    system = [] if system_prompt is None else [{"role": "system", "content": [build_part(system_prompt)]}]
    return [*system, {"role": "user", "content": [{"type": "image"}, build_part(question)]}]


def _read_template(model_directory: Path) -> str:
    """Return the processor's default template, from the files in transformers' order of precedence."""
    for name in ("chat_template.json", "chat_template.jinja", "processor_config.json"):
        if (path := model_directory / name).is_file():
            text = path.read_text(encoding="utf-8")
            return text if path.suffix == ".jinja" else str(json.loads(text).get("chat_template", ""))
    return ""


@lru_cache(64)
def _compare_renderings(template: str) -> bool:
    from jinja2 import TemplateError
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    environment = ImmutableSandboxedEnvironment(extensions=["jinja2.ext.loopcontrols"])
    environment.globals["strftime_now"] = datetime(2026, 12, 31, 23, 59).strftime
    context = {"messages": build_messages("Why?", None), "add_generation_prompt": True}
    context |= dict.fromkeys(["bos_token", "eos_token"], "")
    # `generation` is a tag of transformers that renders only its body.
    template = re.sub(r"\{%-?\s*(?:end)?generation\s*-?%\}", "", template)
    try:
        fixed = environment.from_string(fix_template_date(template)).render(context | DEFAULT_VARIABLES)
        return fixed != environment.from_string(template).render(context)
    except (TemplateError, TypeError):
        return True


def depends_on_default_variables(model_directory: Path) -> bool:
    """Return whether `DEFAULT_VARIABLES` or `PROMPT_DATE` change the prompt, and so its cache keys."""
    try:
        template = _read_template(model_directory)
    except ValueError:
        return False  # The processor cannot be loaded either, and the judge reports that.
    return bool(_AFFECTED_NAME.search(template)) and _compare_renderings(template)
