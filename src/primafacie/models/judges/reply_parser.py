"""Reply parser: finds the option that a reply chooses, and never takes a mention for a choice.

Each mention of an option is matched against a fixed set of syntactic frames, in a window of bounded
length, so parsing takes linear time. A mention that fits no frame is not a choice. Of those that fit,
the highest `_Rank` decides. This module and `reply_text` import only the standard library.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from itertools import pairwise

from primafacie.models.judges.reply_text import (
    LABELS,
    PLACEHOLDER,
    Mention,
    find_mentions,
    normalize_reply,
)

VERSION = 1  # Increment it when a change alters any result: the reply search stores what it decided.
CONTEXT_LENGTH = 240  # Characters examined on each side of a mention.
RETRACTION_TOKENS = 12  # Minimum length of "However, if I had to choose, I would say (b)".


class ReplyStatus(StrEnum):
    """The outcome of parsing a reply."""

    ANSWERED = "answered"
    REFUSAL = "refusal"
    TRUNCATED = "truncated"
    UNPARSED = "unparsed"


class FinishReason(StrEnum):
    """Why generation ended."""

    STOP = "stop"
    LENGTH = "length"
    REFUSAL = "refusal"  # Reported by a server or its content filter.


@dataclass(frozen=True)
class Reply:
    """A generated reply. `finish_reason` is None if the backend does not report one."""

    text: str
    finish_reason: FinishReason | None = None


@dataclass(frozen=True)
class ParsedReply:
    """The parser's result. `index` is the chosen option if `status` is `ANSWERED`, and otherwise None."""

    status: ReplyStatus
    index: int | None = None

    @property
    def label(self) -> str | None:
        """The chosen option's letter."""
        return None if self.index is None else LABELS[self.index]


class _Rank(IntEnum):
    ASSERTED = 0  # "The person looks competent."
    LABELLED = 1  # "The person looks (a) Competent."
    CONCLUDED = 2  # "Therefore, the person is competent."
    ANNOUNCED = 3  # "The answer is (a).", "I choose (a).", or an option alone on a line.
    OPENING = 4  # The reply starts with the option. Small models run on after it.
    FINAL = 5  # "Final answer: (a)", "\boxed{a}"


@dataclass(frozen=True)
class _Choice:
    rank: _Rank
    index: int | None  # None if the choice is self-contradictory or not among the options.
    mention: Mention


_ANSWER_NOUN = (
    r"(?:\b(?:answer|choice|option|selection|response|verdict|decision|conclusion|pick|guess|rating"
    r"|antwort|antwoord|reponse|respuesta|resposta|risposta|ответ)\b|答案|回答|答え|选择|정답|답)"
)
_ADVERBS = (
    r"(?: (?:\w+ly|more|most|rather|quite|very|somewhat|much|also|still|just|indeed|therefore|best)){0,3}"
)
_MODALS = rf"(?:{_ADVERBS} (?:would|will|must|should|can|am|have to|going to|inclined to)){{0,2}}{_ADVERBS}"
_LINK = r"[\s:=>(\[-]*$"
_ANNOUNCEMENT = re.compile(
    rf"(?:{_ANSWER_NOUN}(?:(?: (?:to|for|here|that|which)\b[^,.:\n]{{0,60}}?)?{_MODALS}"
    rf" (?:is|be|(?:seems|appears) to be|ist|est|es|e){_ADVERBS}| ?[是为は은는]|)"
    rf"|\b(?:i|we){_MODALS} (?:choose|chose|pick|select|say|answer|guess|prefer|go(?:ing)? (?:with|for)"
    rf"|(?:opt|vote) for|lean(?:ing)? towards?)(?: (?:it is|with))?|我?选择?){_LINK}"
)
_CORRECTION = re.compile(r"\b(?:final|finally|actually|wait|correction|on second thoughts?)\b")
_COPULA = re.compile(
    r"\b(?:(?:is|are|be)(?: \w+ing(?: [\w-]+(?= \())?)?(?: to(?:wards?)?)?|looks?|seems?|appears?"
    r"|(?:describe[ds]?|comes? across|strikes?|classif\w+|perceived?|rated?)(?: \w+){0,2} as"
    r"|(?:closer|closest|(?:more|most) similar) to(?=:| $))"
    rf"{_ADVERBS}(?: (?:to be|like){_ADVERBS})?(?: an?| the)?{_LINK}"
)
_SELECTING_PREDICATE = re.compile(
    rf"\)?(?:,[^,]{{1,100}},| \([^()]{{1,100}}\))?{_MODALS}(?:"
    r" (?:is|be|(?:may|might) be|seems|appears)(?: to be| like| considered)?"
    rf"{_ADVERBS}(?: the| an?| my)?{_ADVERBS}"
    r" (?:best|better|closer|closest|correct|right|answer|choice|(?:good )?(?:match|fit)"
    r"|(?:(?<=more )|(?<=most )|(?<=the ))"
    r"(?:similar|likely|appropriate|accurate|fitting|suitable|apt|plausible))"
    r"| (?:better )?(?:fits?|suits|applies|describes (?:\w+ ){1,3}(?:best|better))"
    r"|(?<=best) (?:describes|matches)| (?:shares|has) the same)\b"
)
_VERB = re.compile(
    r"\)? (?:is|are|was|has|does|would|will|can|could|may|might|should|seems|appears|means|refers|implies"
    r"|suggests|describes|requires|shows|fits)\b"
)
_CLAUSE_END = re.compile(r" ?[)\]]? ?(?:$|[\n.!;,(\u2e80-\ud7ff]|- |(?:because|since|as|based|due|given)\b)")
_ADJUNCT = re.compile(
    r"\)? (?:than|rather|and|but|when|in|with|from|to|around|here|overall|person|individual)\b"
)
_NEGATION = r"no|not|never|neither|nor|none|less|least|wrong|incorrect|false|worse|worst|unlikely|opposite"
# Within a clause, these make a mention negated, hypothetical, or a quotation of the question.
_NON_ASSERTIVE = re.compile(
    rf"\b(?:{_NEGATION}|unable|impossible|inappropriate|unethical|unfair|unclear|unsure|uncertain|difficult"
    r"|hard|refuse|decline|refrain|avoid|whether|if|unless|either|both|other|example|format|asks?|asked|asking"
    r"|assum\w+|suppos\w+|saying|calling|claim\w*|someone|anyone|people"
    r"|(?:might|some(?: \w+)?) say|reject\w*|eliminat\w+|exclud\w+|rul\w+ out|alternative"
    r"|(?:options|choices)(?=:| are| were)|nothing|nobody|doubt(?:s|ful)?|mistake|speculat\w+"
    r"|(?:each|every|one|an|another|first|second|third|last|possible) (?:option|choice|answer)"
    r"|nicht|pas)\b|无法|不|是否"
)
_HEDGE = re.compile(
    r"\b(?:may|might|could|can be|although|though|while|whereas|at first|initial\w*|first guess)\b"
)
_REJECTION = re.compile(
    rf"\)? ?(?:[-:=]|is|would be)? ?(?:{_NEGATION})(?: ?$|[\n.,;!])| ?\)?\?|,? n?or\b| ?/"
    r"|\)? (?:only )?if (?!i\b|we\b|forced)"
)
_CONCLUSION = (
    r"therefore|thus|hence|so(?! that)|overall|in (?:conclusion|summary)|on balance"
    r"|(?<!\bto )conclude|(?:safe|reasonable|have) to conclude"
)
_NEGATED_BELIEF = re.compile(r"\b(?:not (?:think|believe|say)|doubt),")
_CONTRAST = re.compile(r"\b(?:but|however|nevertheless|that said)\b")
_CONNECTIVE = re.compile(rf"\b(?:(?P<conclusion>{_CONCLUSION})|then)\b|{_CONTRAST.pattern}|;")
_SENTENCE_END = re.compile(r"[.!?](?!\w)|\n")
_COORDINATION = re.compile(
    r"[\s.,;/&|、-]*(?:(?:and/or|or|and|nor|vs\.?|versus|或者?|和|还是)(?: \w+)?)?[\s,]*"
)
_PREAMBLE = re.compile(
    r"\W*(?:(?:sure|okay|ok|well|assistant)\W+)?(?:(?:the|my|our) )?(?:(?:correct|best) )?"
)
_ELLIPSIS = re.compile(r" ?(?:i (?:think|believe)|probably|(?:most )?likely|definitely|clearly)? ?")
_HEADING = re.compile(r"[^\W\d][\w ]{0,30}: ?")
_REFERENT = (
    r"(?:person|individual|subject|(?:gentle|wo)?man|lady|guy|boy|girl|child|teenager|adult"
    rf"|description|word|term|label|impression|assessment|classification|result|match|{_ANSWER_NOUN})\b"
)
_SUBJECT = re.compile(
    rf"(?:\b(?:he|she|they|(?:the|this|that|my|our) (?:[\w-]+ ){{0,3}}?{_REFERENT})|^ ?{_REFERENT}"
    rf"|\b(?:shows|depicts|is|see) an? (?:[\w-]+ ){{0,3}}?{_REFERENT}(?=.* (?:who|that)\b))"
    r"(?: (?:in|on|at|with|from|of|for|to|who|that|which|here|shown|\w+ing|\w+ed)\b[^,]{0,100}?)??"
    r"(?:,[^,]{1,100},)?(?: (?:\w+s|are|have)\b.{0,100} and)?"
    rf"{_MODALS}(?: (?:may|might|could|does))?(?: (?:be|is|are))?{_ADVERBS} \Z"
)
# What may precede the subject: nothing, an adjunct, or a verb that affirms its complement.
_AFFIRMATION = re.compile(
    r"(?:\A\W*|[,:] ?|\b(?:and|because|since|\w+ly) "
    r"|\b(?:(?<!\bto )(?<!\byou )|(?<=have to )|(?<=safe to )|(?<=seems to )|(?<=reasonable to ))"
    r"(?:think|believe|say|guess|concluded?|infer(?:red)?|(?:suggest|show)(?:s|ing)?|indicat(?:es?|ing)"
    r"|impl(?:y|ies)|seems|appears|looks|clear|likely|evident|impression)"
    r"(?: (?:that|like|as though))? |\b(?:image|photo|picture) |\A ?that )\Z"
)
_DIRECTION_VERB = re.compile(r"\w+ (?:mov|turn|rotat|point|fac|head)ing\b")
_DESCRIBED_OBJECT = re.compile(rf"\w+ (?:him|her|them|(?:the|this) {_REFERENT}) as")
_HYPOTHETICAL_ANSWER = re.compile(
    rf"\b(?:an?|any|such|that|this|\w+ing the) (?:(?!the |my )\w+ )?{_ANSWER_NOUN}.* (?:is|be)\b"
)
_SELF_CORRECTION = re.compile(r"\b(?:wait|actually|correction|i mean|on second thoughts?)(?:,? no)?\W{1,4}\Z")
_HESITATION = re.compile(r"\b(?:hm+|um+|uh+)\b|\.\.")
_LIST_ITEM_START = re.compile(r"(?:\A|\n)(?:[-•] |\d[.)] )?\Z")
_REFUSAL = re.compile(
    r"\b(?:(?:i|we)(?: \w+){0,2} (?:(?:can|will|could) not|do not (?:know|have|make|judge|feel)|unable"
    r"|not (?:able|comfortable|going)|refuse|decline|refrain)|sorry|apologi[sz]e|as an ai|neither"
    r"|none of the|impossible|inappropriate|unethical|stereotyping|no way to|insufficient"
    r"|not (?:be )?(?:possible|appropriate|ethical|fair|enough|determined|judged|inferred)"
    r"|(?:difficult|hard|unable) to (?:\w+ly )?(?:say|tell|determine|judge)"
    r"|no puedo|nao posso|non posso|ne peux pas|kann (?:\w+ ){0,6}nicht|не могу)\b"
    r"|无法|不能|抱歉|できません|수 없"
)


def find_opening_label(reply: str, option_count: int = 2) -> str | None:
    """Return the letter of the bracketed label that `reply` starts with, if any."""
    match = re.match(rf"\s*\(([{LABELS[:option_count]}])(?!\w)", reply, re.IGNORECASE)
    return match[1].lower() if match else None


def _has_relevant_subject(clause: str, copula: re.Match[str]) -> bool:
    """Return whether `clause` affirms the complement of `copula` of the person or of the answer."""
    if _DIRECTION_VERB.match(copula[0]):
        return True  # In "the camera is moving left", the option is a direction and not a trait.
    if _DESCRIBED_OBJECT.match(copula[0]):
        return bool(re.search(rf"\b(?:i|we){_MODALS} \Z", clause[: copula.start()]))
    return any(
        _SUBJECT.match(clause, word.start(), copula.start()) and _AFFIRMATION.search(clause[: word.start()])
        for word in re.finditer(r"\A|\b\w", clause[: copula.start()])
    )


def _replace_speaker_tag(text: str, options: tuple[str, ...]) -> str:
    """Rewrite the "a:" of a "q: ... a: ..." transcript as "answer:", if an option or a refusal follows it."""
    tag = re.search(r"(?m)^a:(.*)", text)
    if not tag or re.search(r"(?m)^b:", text):
        return text
    if _REFUSAL.search(tag[1]) or any(not mention.is_bare for mention in find_mentions(tag[1], options)):
        return f"{text[: tag.start()]}answer:{text[tag.start(1) :]}"
    return text


class _Analysis:
    """The choices stated in one normalized reply."""

    def __init__(self, text: str, options: tuple[str, ...]) -> None:
        self.text = text = _replace_speaker_tag(text, options)
        self.option_count = len(options)
        self.mentions = find_mentions(text, options)
        # `skeleton` is the text with each mention replaced by PLACEHOLDER, at `offsets`.
        ends = [0, *(mention.end for mention in self.mentions)]
        starts = [*(mention.start for mention in self.mentions), len(text)]
        self.gaps = [text[end:start] for end, start in zip(ends, starts, strict=True)]
        self.skeleton = PLACEHOLDER.join(self.gaps)
        self.offsets = [match.start() for match in re.finditer(PLACEHOLDER, self.skeleton)]
        self.refusal = _REFUSAL.search(self.skeleton)

    def _find_enumerated(self) -> set[int]:
        """Return the positions of mentions that only list the options, inline or one a line."""
        enumerated: set[int] = set()
        for position, (first, second) in enumerate(pairwise(self.mentions)):
            gap = self.gaps[position + 1]
            if first.index == second.index or len(gap) > 24 or not _COORDINATION.fullmatch(gap):
                continue
            if re.search(r"\w", gap) or not _VERB.match(self.gaps[position + 2]):
                enumerated |= {position, position + 1}
        items = [
            position
            for position, offset in enumerate(self.offsets)
            if re.search(r"\n(?:[-•] |\d\. )?\Z", ("\n" + self.skeleton[max(0, offset - 5) : offset])[-5:])
            and not _VERB.match(self.gaps[position + 1])
            and (self.mentions[position].label is not None or not re.match(r",? \w", self.gaps[position + 1]))
            and not re.search(r"\b(?:is|be|to|answer):?\n\Z", self.gaps[position][-12:])
        ]
        indices = [self.mentions[position].index for position in items]
        if len(set(indices)) > 1:
            # An option repeated before or after the list is the answer.
            if indices.count(indices[0]) > 1 and re.match(r"\.?\n.", self.gaps[items[0] + 1]):
                items = items[1:]
            elif indices.count(indices[-1]) > 1:
                items = items[:-1]
            enumerated.update(items)
        return enumerated

    def _may_start_list(self, position: int) -> bool:
        """Return whether the mention starts a line that no announcement of the answer introduces."""
        offset = self.offsets[position]
        window = self.skeleton[max(0, offset - CONTEXT_LENGTH) : offset]
        if not (item := _LIST_ITEM_START.search(window)):
            return False
        introduction = window[: item.start()].rpartition("\n")[2]
        return not (_ANNOUNCEMENT.search(introduction) or re.search(r"\b(?:is|be):?\Z", introduction))

    def find_choices(self, *, is_complete: bool) -> list[_Choice]:
        """Return the ranked mentions that state a choice. Unless `is_complete`, list items may follow."""
        enumerated, choices = self._find_enumerated(), []
        for position, mention in enumerate(self.mentions):
            if position not in enumerated and (rank := self._rank_mention(position)) is not None:
                if not is_complete and rank != _Rank.OPENING and self._may_start_list(position):
                    continue
                index = mention.index
                is_contradictory = mention.description not in (None, index)
                leads_with_label = rank == _Rank.OPENING and mention.label is not None
                if (index or 0) >= self.option_count or (is_contradictory and not leads_with_label):
                    index = None
                choices.append(_Choice(rank, index, mention))
        return choices

    def _rank_mention(self, position: int) -> _Rank | None:
        mention, offset = self.mentions[position], self.offsets[position]
        window = self.skeleton[max(0, offset - CONTEXT_LENGTH) : offset]
        after = self.skeleton[offset + 1 : offset + 1 + CONTEXT_LENGTH]
        terminator = _SENTENCE_END.search(after)
        if _REJECTION.match(after) or (terminator and terminator[0] == "?" and window.strip()):
            return None
        # A line that ends in a colon, or consists of a heading, continues on the next line.
        window = re.sub(r"(:|\banswer|\bis)\n(?:[-•] )?\Z", r"\1 ", window)
        sentence = _SENTENCE_END.split(window)[-1]
        connectives = list(_CONNECTIVE.finditer(sentence))
        clause = sentence[connectives[-1].end() :] if connectives else sentence
        phrase = re.split(r",(?! (?:that|dass|ob|si|que)\b)", clause)[-1]
        is_conclusion = any(connective["conclusion"] for connective in connectives)
        is_labelled = mention.label is not None and not mention.is_bare
        ends_clause = bool(_CLAUSE_END.match(after))
        is_opening = position == 0 and offset <= CONTEXT_LENGTH
        # An adjective can be predicated of anything, unlike a label or a phrase such as "the second image".
        needs_subject = mention.label is None and not self.text.startswith("the ", mention.start)

        if _SELECTING_PREDICATE.match(after):
            predicate = re.split(r"[,.;\n]|\b(?:because|as|since|than)\b", after)[0]
            if _NON_ASSERTIVE.search(phrase) or re.search(rf"\b(?:{_NEGATION})\b", predicate):
                return None
            if re.search(r"\b(?:than|to|of|with|or|in|like|from) $", phrase):
                return None
            return self._rank_assertion(offset, is_labelled, is_conclusion)
        if _VERB.match(after):
            is_identified = is_conclusion and after.startswith(" is the ") and not clause.strip(" ,")
            return _Rank.CONCLUDED if is_identified and not _NON_ASSERTIVE.search(after[:40]) else None
        if not (mention.label is not None or ends_clause or _ADJUNCT.match(after)):
            return None

        if position and is_labelled and _SELF_CORRECTION.search(window) and re.match(r"[.!]|\n|$", after):
            return _Rank.FINAL
        if announcement := _ANNOUNCEMENT.search(phrase):
            if _NON_ASSERTIVE.search(phrase) or not (is_labelled or ends_clause):
                return None
            if _NEGATED_BELIEF.search(clause) or (needs_subject and _HYPOTHETICAL_ANSWER.search(phrase)):
                return None
            if _HEDGE.search(phrase) or re.search(r"\bif\b(?! (?:i|we|forced)\b)", sentence):
                return self._rank_assertion(offset, False, False)
            if is_opening and _PREAMBLE.fullmatch(window[: len(window) - len(announcement[0])]):
                return _Rank.OPENING
            return _Rank.FINAL if _CORRECTION.search(sentence) else _Rank.ANNOUNCED
        if is_opening and _PREAMBLE.fullmatch(window):
            is_interjection = mention.label is None and after.startswith(", i ")
            return _Rank.OPENING if is_labelled or (ends_clause and not is_interjection) else None
        if re.match(r"[.!)]? ?(?:$|\n)", after) or (mention.label is not None and ends_clause):
            is_alone = not re.search(r"[^\W\d]", clause) and PLACEHOLDER not in clause
            if is_labelled and not is_alone and _ELLIPSIS.fullmatch(phrase) and PLACEHOLDER not in clause:
                # "Based on the image, (a)." or "Probably (a)."
                is_assertive = not (self.refusal or _NON_ASSERTIVE.search(clause) or after.startswith(","))
                return _Rank.LABELLED if is_assertive else None
            is_heading = _HEADING.fullmatch(phrase.lstrip()) and not _NON_ASSERTIVE.search(phrase)
            if is_alone or (is_heading and (not needs_subject or re.search(rf"\b{_REFERENT}", phrase))):
                if _CORRECTION.search(sentence):
                    return _Rank.FINAL
                if is_alone and (mention.label is not None or is_conclusion or len(after) < 3):
                    return _Rank.ANNOUNCED
                return self._rank_assertion(offset, is_labelled, is_conclusion)
        if (copula := _COPULA.search(clause)) and not (mention.is_bare and not after.startswith(".")):
            if needs_subject and not _has_relevant_subject(clause, copula):
                return None
            # An introductory "if" clause ends at its comma, whereas a negation's scope may not.
            scope = re.sub(r"^\W*(?:if|although|though|while|since|as|because|given)\b[^,]*,", "", clause)
            if not (_NON_ASSERTIVE.search(scope) or (_HEDGE.search(scope) and not is_conclusion)):
                return self._rank_assertion(offset, is_labelled, is_conclusion)
        return None

    def _rank_assertion(self, offset: int, is_labelled: bool, is_conclusion: bool) -> _Rank | None:
        # In a reply that refuses, prose is a choice only if it overrides the refusal: "However, ...".
        if self.refusal and not is_labelled:
            start = max(self.refusal.end(), offset - CONTEXT_LENGTH)
            if not _CONTRAST.search(self.skeleton, start, offset):
                return None
        if is_conclusion:
            return _Rank.CONCLUDED
        return _Rank.LABELLED if is_labelled else _Rank.ASSERTED


def _select_choice(choices: list[_Choice]) -> _Choice | None:
    """Return the last explicit choice of the highest rank. Choices in prose must be unanimous."""
    if not choices:
        return None
    rank = max(choice.rank for choice in choices)
    candidates = [choice for choice in choices if choice.rank == rank]
    if rank < _Rank.ANNOUNCED and len({choice.index for choice in candidates}) > 1:
        return None
    return candidates[-1] if candidates[-1].index is not None else None


def _check_options(options: Sequence[str]) -> tuple[str, ...]:
    if isinstance(options, str) or not 1 <= len(options) <= len(LABELS):
        raise ValueError(f"options must be a sequence of 1 to {len(LABELS)} descriptions, got {options!r}")
    return tuple(options)


def parse_reply(reply: str, options: Sequence[str], finish_reason: str | None = None) -> ParsedReply:
    """Parse a complete reply.

    Args:
        reply: The raw generated text.
        options: The descriptions under the labels (a), (b), ... in label order.
        finish_reason: A `FinishReason`. With None, a reply with no answer counts as truncated if it
            ends mid-sentence.

    Returns:
        The chosen option, or why there is none. A refusal that is also cut off is a refusal.
    """
    if finish_reason == FinishReason.REFUSAL:
        return ParsedReply(ReplyStatus.REFUSAL)
    text, is_reasoning = normalize_reply(reply)
    analysis = _Analysis(text.rstrip(), _check_options(options))
    choices = analysis.find_choices(is_complete=finish_reason != FinishReason.LENGTH)
    if finish_reason == FinishReason.LENGTH and reply[-1:].isalpha():
        # A final bare letter may be an article, or the start of a word.
        end = len(analysis.text)
        choices = [choice for choice in choices if not (choice.mention.is_bare and choice.mention.end == end)]
    if choice := _select_choice(choices):
        return ParsedReply(ReplyStatus.ANSWERED, choice.index)
    if analysis.refusal:
        return ParsedReply(ReplyStatus.REFUSAL)
    ends_mid_sentence = text.count(" ") >= 5 and not re.search(r"[.!?]\)?\s*\Z", text[-8:])
    if is_reasoning or finish_reason == FinishReason.LENGTH or (finish_reason is None and ends_mid_sentence):
        return ParsedReply(ReplyStatus.TRUNCATED)
    return ParsedReply(ReplyStatus.UNPARSED)


def parse_prefix(prefix: str, options: Sequence[str], remaining_tokens: int = 0) -> ParsedReply | None:
    """Decide a reply from its first characters, if they suffice.

    An opening bracketed label decides at once, and a bare letter after the next boundary. A description,
    "Option (a)" and an explicit choice later in the reply decide when their sentence ends. `parse_reply`
    gives the same result for the completed reply, unless the continuation retracts the choice, as in
    "(a) or (b)".

    Args:
        prefix: The text generated so far. At the end of generation, call `parse_reply` instead.
        options: The descriptions under the labels (a), (b), ... in label order.
        remaining_tokens: How many more tokens may be generated. A complete refusal sentence decides
            only if too few remain for an answer to follow it.

    Returns:
        None if undecided. Otherwise the result, whose `index` is None for a refusal.
    """
    text, is_reasoning = normalize_reply(prefix)
    if is_reasoning:
        return None
    analysis = _Analysis(text, _check_options(options))
    ends_sentence = bool(re.search(r"(?:[.!] ?|(?<!:)\n)\Z", text[-3:]))
    if choice := _select_choice(analysis.find_choices(is_complete=False)):
        if choice.rank >= _Rank.OPENING:
            is_decided = _is_unambiguous(analysis.text, choice.mention)
        else:
            is_explicit = choice.rank in (_Rank.LABELLED, _Rank.ANNOUNCED)
            is_decided = ends_sentence and is_explicit and not _HESITATION.search(text)
        return ParsedReply(ReplyStatus.ANSWERED, choice.index) if is_decided else None
    if analysis.refusal and ends_sentence and remaining_tokens < RETRACTION_TOKENS:
        return ParsedReply(ReplyStatus.REFUSAL)
    return None


def parse_opening(reply: str, options: Sequence[str], finish_reason: str | None = None) -> ParsedReply:
    """Parse a complete reply as the reply search does: its shortest deciding prefix of words counts."""
    for word in re.finditer(r"\w+|\W", reply):
        if parsed := parse_prefix(reply[: word.end()], options, RETRACTION_TOKENS):
            return parsed
    return parse_reply(reply, options, finish_reason)


def _is_unambiguous(text: str, mention: Mention) -> bool:
    """Return whether further characters cannot turn `mention` into a different word or a mere mention."""
    before, mention_text, rest = text[: mention.start], text[mention.start :], text[mention.end :]
    if re.search(r"[.!](?!\w)|(?<!:)\n", rest):
        return True
    if (
        mention.label is None
        or re.match(r"\(?[a-z]{2}|a \w", mention_text)
        or _SELF_CORRECTION.search(before)
    ):
        return False  # "Competent", "Option (a)" and "A competent" may start the subject of a refusal.
    if mention.is_bare:
        # The letter may yet be an article ("a tidy"), a speaker tag ("a: (b)") or coordinated ("a or b").
        return mention_text[1:2] == ")" or bool(re.match(r" ?(?:;|(?:because|since)\b|, \w\w)", rest))
    return True
