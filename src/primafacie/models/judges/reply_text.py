"""Reply normalization and option-mention lexing: the input of the grammar in `reply_parser`."""

import re
import string
import unicodedata
from dataclasses import dataclass, replace
from functools import lru_cache

LABELS = string.ascii_lowercase
PLACEHOLDER = "\ue000"  # Replaces each option mention, so that the grammar is independent of the options.

_REASONING_TAG = r"(?:think(?:ing)?|thought|reasoning|analysis|scratchpad|seed:think)"
_REASONING_START = re.compile(
    rf"<{_REASONING_TAG}>|\[think\]|◁think▷|<\|channel\|?>(?:analysis|thought)|<\|begin_of_thought\|>"
)
_REASONING_END = re.compile(
    rf"</{_REASONING_TAG}>|\[/think\]|◁/think▷|<\|channel\|>final|<channel\|>|<\|end_of_thought\|>"
)
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        # Struck-out text and unselected checklist items are rejected options.
        (r"~~[^~]{0,200}(?:~~|~?\Z)|<(del|strike)>[^<]{0,200}(?:</\1>|\Z)", " "),
        (r"(?m)^[-*• ]{0,4}(?:[❌❎✗✘✖🚫☐]|\[ \])(?!\W{0,4}no\b)[^\n✅✓✔☑]{0,200}", ""),
        (r"(?m)^[-*• ]{0,4}\[x\](?= \S)", ""),
        (r"[❌❎✗✘✖🚫](?= ?(?:\n|\Z))", " - wrong"),
        # Markup that delimits the answer is equivalent to announcing it.
        (r"<(?:final_)?answer>|<\|begin_of_box\|>|\\(?:boxed|fbox) ?\{", " final answer: "),
        (r"</(?:final_)?answer>|<\|end_of_box\|>|<br ?/?>", "\n"),
        (r"<([a-z])>(?=[^<]{0,200}</\1>)|<[/|][^<>\n]{1,40}>|<(?:s|[a-z][a-z_0-9]{1,30})>", " "),
        (r"```[a-z]*|\\[a-z]+|\\[()\[\] ,]", " "),
        (r"\bcan['’]?t\b|\bcannot\b", "can not"),
        (r"\bwon['’]t\b", "will not"),
        (r"n['’]t\b", " not"),
        (r"(?<=\bi)['’]m\b", " am"),
        (r"(?<=\w)['’](?:d|ll)\b", " would"),
        (r"(?:(?<=\bit)|(?<=\bhe)|(?<=\bshe)|(?<=\bthat))['’]s\b", " is"),
        (rf"[*`'\"‘’“”„«»「」$#{{}}{PLACEHOLDER}-\uf8ff\u200b\ufeff]", ""),  # noqa: RUF001
        (r"\b(?:anything but|far from|hardly|barely|scarcely|rarely)\b", "not"),
        (r"。", ". "),
        (r"[–—]", " - "),
        (r"(?:[^\S\n]|[_▁])+", " "),
        (r" ?\n\s*", "\n"),
    )
]
# A word character of a script that separates words with spaces.
_LETTER = r"[^\W\u2e80-\ud7ff]"
_WORD_START, _WORD_END = rf"(?<!{_LETTER})(?<!\w-)", rf"(?!{_LETTER}|-\w)"
_LABEL_NOUN = r"(?:option|choice|letter|label) "
_BARE_LABEL_END = (
    r"(?= ?(?:$|[\n:,;!?/\]\u2e80-\ud7ff]|\.(?!\w))| [-(]| (?:is|because|since|as|or|and)\b| ?\))"
)
_APPOSITION = re.compile(r" ?[-:.,=]? ?\(?")


@dataclass(frozen=True)
class Mention:
    """A reference to an option by label, by description, or by both.

    Attributes:
        start: Offset of the first character in the normalized reply.
        end: Offset after the last character.
        label: Index that the label refers to. It may exceed the option count.
        description: Index of the option whose description occurs.
        is_bare: Whether the label is a letter with no bracket, which may also be an article.
    """

    start: int
    end: int
    label: int | None = None
    description: int | None = None
    is_bare: bool = False

    @property
    def index(self) -> int | None:
        """The label's index, or the description's if there is no label."""
        return self.description if self.label is None else self.label


def is_reasoning_delimiter(token: str) -> bool:
    """Return whether `token` opens or closes a reasoning block, alone or with a channel name after it."""
    text = token.casefold()
    return bool(_REASONING_START.match(text + "thought") or _REASONING_END.match(text))


def _normalize_case(text: str) -> str:
    decomposed = unicodedata.normalize("NFKD", text).casefold()
    return unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", decomposed))


def _strip_markup(text: str) -> str:
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return text.lstrip()


def normalize_reply(reply: str) -> tuple[str, bool]:
    """Remove reasoning blocks, markup, quotes, accents and letter case from `reply`.

    Returns:
        The normalized text, and whether the reply ends inside a reasoning block.
    """
    # A chat template may open the block in the prompt, so an end tag needs no start tag.
    *earlier, last = _REASONING_END.split(_normalize_case(reply))
    if earlier and not _strip_markup(last):
        first, *blocks = _REASONING_START.split(earlier[0], maxsplit=1)
        last = first if blocks else ""
    visible, *unclosed = _REASONING_START.split(last, maxsplit=1)
    return _strip_markup(visible), bool(unclosed)


@lru_cache(maxsize=4096)
def normalize_option(option: str) -> str:
    """Return the description `option` as it appears in a normalized reply."""
    return _strip_markup(_normalize_case(option)).strip().rstrip(".!")


@lru_cache(maxsize=4096)
def _compile_lexer(options: tuple[str, ...]) -> re.Pattern[str]:
    descriptions = sorted(enumerate(map(normalize_option, options)), key=lambda item: -len(item[1]))
    patterns = {
        # Before another word, "no" is a determiner.
        index: "[- ]".join(map(re.escape, re.split("[- ]", text.removeprefix("the "))))
        + (r"(?! \w)" if text == "no" else "")
        for index, text in descriptions
        if text
    }
    letter = f"[{LABELS[: len(options)]}]"
    before_own_description = (rf"{LABELS[index]}(?= {text}(?! ?\w))" for index, text in patterns.items())
    bare_label = "|".join([rf"{letter}{_BARE_LABEL_END}\)?", *before_own_description])
    return re.compile(
        "|".join(
            [
                rf"(?:\(?{_LABEL_NOUN})?[(\[【] ?(?P<bracketed>[a-z]) ?(?:[)\]】]|$)",
                rf"\((?P<unclosed>{letter})(?=[:.,] |\n)",
                rf"\(?{_WORD_START}{_LABEL_NOUN}(?P<named>[a-z]){_WORD_END}\)?",
                *(
                    rf"{_WORD_START}(?P<option{index}>(?:the )?{text}){_WORD_END}"
                    for index, text in patterns.items()
                ),
                rf"{_WORD_START}(?<!\w\.)(?P<bare>{bare_label})",
            ]
        )
    )


def find_mentions(text: str, options: tuple[str, ...]) -> list[Mention]:
    """Return the option mentions in the normalized `text`. A label beside a description is one mention."""
    mentions: list[Mention] = []
    for match in _compile_lexer(options).finditer(text):
        group = match.lastgroup or ""
        if group.startswith("option"):
            mention = Mention(*match.span(), description=int(group.removeprefix("option")))
        else:
            mention = Mention(*match.span(), label=LABELS.index(match[group][0]), is_bare=group == "bare")
        if mentions and (merged := _merge_apposition(text, mentions[-1], mention, len(options))):
            mentions[-1] = merged
        else:
            mentions.append(mention)
    return mentions


def _merge_apposition(text: str, first: Mention, second: Mention, option_count: int) -> Mention | None:
    if not _APPOSITION.fullmatch(separator := text[first.end : second.start]):
        return None
    end = second.end + (separator.endswith("(") and text.startswith(")", second.end))
    is_same_option = first.index == second.index
    if first.description is None and second.label is None and (is_same_option or "," not in separator):
        return replace(first, end=end, description=second.description, is_bare=False)
    if first.label is None and second.label is not None and (is_same_option or not separator.strip()):
        return replace(first, end=end, label=second.label if second.label < option_count else None)
    return None
