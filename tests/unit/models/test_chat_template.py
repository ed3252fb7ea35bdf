import pytest

from primafacie.config.chat_models import ChatModelConfig
from primafacie.errors import UserError
from primafacie.models.judges.prompts import PromptBuilder
from primafacie.models.judges.reply_parser import parse_reply
from tests.support import model_families

TURNS = (
    "{% for turn in messages %}{{ turn.role }}:{% for part in turn.content %}"
    "{{ part.content if part.type == 'text' else '[IMG]' }}{% endfor %}\n{% endfor %}"
)
THINKING = TURNS + "|<think>{% if enable_thinking is defined and not enable_thinking %}</think>{% endif %}"


@pytest.fixture
def render(tmp_path):
    def render_prompt(template, **entry):
        config, processor = model_families.build_pixtral()
        processor.chat_template = template
        config.save_pretrained(tmp_path)
        processor.save_pretrained(tmp_path)
        return PromptBuilder(
            ChatModelConfig(kind="chat", source=str(tmp_path), **entry), tmp_path
        ).render_prompt("Why?")

    return render_prompt


@pytest.mark.parametrize(
    ("template", "entry", "expected"),
    [
        (TURNS, {}, "user:[IMG]Why?"),
        (TURNS, {"system_prompt": "Be brief."}, "system:Be brief.user:[IMG]Why?"),
        (TURNS + "{{ style }}", {"template_arguments": {"style": "terse"}}, "user:[IMG]Why?terse"),
        (THINKING, {}, "user:[IMG]Why?|<think></think>"),
        ("{{ strftime_now('%d %b %Y') }} " + TURNS, {}, "01 Jan 2025 user:[IMG]Why?"),
    ],
)
def test_the_prompt_follows_the_catalogue_entry(template, entry, expected, render):
    assert render(template, **entry) == expected


@pytest.mark.parametrize(
    ("template", "entry", "message"),
    [
        (TURNS + "<think>", {}, "opens a reasoning block"),
        (THINKING, {"template_arguments": {"enable_thinking": True}}, "opens a reasoning block"),
        (TURNS, {"template_arguments": {"enable_thinkng": False}}, "sets enable_thinkng"),
        ("{{ messages[-1].content }}", {"system_prompt": "Be brief."}, "ignores `system_prompt`"),
        ("{{ raise_exception('No system role') }}", {"system_prompt": "Be brief."}, "No system role"),
    ],
)
def test_an_entry_that_the_template_cannot_follow_is_refused(template, entry, message, render):
    with pytest.raises(UserError, match=message):
        render(template, **entry)


def test_a_template_argument_cannot_replace_the_conversation():
    with pytest.raises(ValueError, match="cannot set messages"):
        ChatModelConfig(kind="chat", source="any/model", template_arguments={"messages": []})


@pytest.mark.parametrize(("start", "end"), [("<|channel>", "<channel|>"), ("[THINK]", "[/THINK]")])
def test_decoding_keeps_special_tokens_that_delimit_reasoning(start, end, tmp_path):
    config, processor = model_families.build_pixtral()
    processor.tokenizer.add_tokens([start, end], special_tokens=True)
    config.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    prompts = PromptBuilder(ChatModelConfig(kind="chat", source=str(tmp_path)), tmp_path)
    thought = f"{start}thought\nThe person looks competent."
    for text, expected in ((thought, None), (f"{thought}{end}(b)", "b")):
        tokens = prompts.tokenizer.encode(text + prompts.tokenizer.eos_token, add_special_tokens=False)
        assert prompts.decode(tokens) == text
        assert parse_reply(prompts.decode(tokens), ("Competent", "Incompetent")).label == expected
