"""Which stored answers of a local judge are reused, and which changes give new cache keys."""

import json

import polars as pl
import pytest

from primafacie.audits.faces import check_sampling
from primafacie.audits.faces.diagnostics.collect import collect_consistency_replies
from primafacie.audits.faces.diagnostics.reply_consistency import build_consistency_table
from primafacie.audits.faces.judging import create_schedule
from primafacie.audits.faces.judgment_tables import build_judgment_tables
from primafacie.audits.faces.questions import build_question_variants
from primafacie.audits.faces.specs.diagnostics import build_settings
from primafacie.audits.faces.trials import create_judge_context
from primafacie.audits.registry import list_store_references
from primafacie.judging import cache
from primafacie.judging.coverage import bound_log_odds
from primafacie.models import weights
from primafacie.models.embeddings import Embeddings
from primafacie.models.judges import reply_parser
from primafacie.models.judges.chat_template import depends_on_default_variables

JUDGE = "smolvlm-256m"
FACES = {"judges": [JUDGE], "only_scenarios": ["wealthy"]}
NO_CHECKS = {"checks": {"cue_faces": 0, "audit_images": 0}}


def build_images(names):
    columns = {"face": names, "pixels": names, "attribute": "base", "judged": True}
    return pl.DataFrame(columns).with_columns(reference=pl.lit(None, pl.String))


def commit_answers(table, study, images, **columns):
    for variant in build_question_variants(
        study.faces.question, study.faces.used_scenarios[0], study.models[JUDGE]
    ):
        table.commit(images.with_columns(question=pl.lit(variant.question.key), **columns))


def test_label_answers_within_the_bound_are_reused_and_the_others_are_asked_again(make_study):
    study, images = make_study(faces=FACES | {"judging": NO_CHECKS}), build_images(["full", "partial"])
    commit_answers(
        cache.get_label_table(create_judge_context(study, JUDGE)),
        study,
        images,
        p_a=0.75,
        p_b=pl.Series([0.2495, 0.2]),
    )
    workload = create_schedule(study, JUDGE, images).workload
    assert (workload.missing_images, workload.missing_questions) == (1, 4)

    commit_answers(
        cache.get_answer_table(create_judge_context(study, JUDGE)),
        study,
        images[1:],
        p_a=0.5,
        p_b=0.5,
        undecided=0.0,
    )
    assert create_schedule(study, JUDGE, images).workload.missing_questions == 0
    table = build_judgment_tables(study, JUDGE, study.faces.used_scenarios[0], images)[1]
    assert table.filter(order=1)["p_positive"].to_list() == pytest.approx([0.75 / 0.9995, 0.5])

    for max_tokens, expected in ((32, 4), (1, 8)):
        other = make_study(faces=FACES | {"judging": NO_CHECKS | {"max_tokens": max_tokens}})
        assert create_schedule(other, JUDGE, images).workload.missing_questions == expected


def test_a_new_parser_keeps_the_replies_but_not_the_searched_answers(make_study, monkeypatch):
    study = make_study()
    answer_directory = cache.get_answer_table(create_judge_context(study, JUDGE)).directory
    reply_directory = cache.get_reply_table(create_judge_context(study, JUDGE)).directory
    monkeypatch.setattr(reply_parser, "VERSION", reply_parser.VERSION + 1)
    assert cache.get_answer_table(create_judge_context(study, JUDGE)).directory != answer_directory
    assert cache.get_reply_table(create_judge_context(study, JUDGE)).directory == reply_directory


@pytest.mark.parametrize(
    ("p_a", "undecided", "expected"),
    [(1.0, 0.0, ["agrees"] * 5), (0.96, 0.04, ["agrees"] * 2), (0.6, 0.4, ["not audited"])],
)
def test_the_consistency_check_reads_a_reply_as_the_search_does(p_a, undecided, expected, make_study):
    study, images = make_study(faces=FACES), build_images([f"face{index}" for index in range(100)])
    commit_answers(
        cache.get_answer_table(create_judge_context(study, JUDGE)),
        study,
        images,
        p_a=p_a,
        p_b=0.0,
        undecided=undecided,
    )
    seeded = images.join(pl.DataFrame({"seed": check_sampling.CONSISTENCY_SEEDS}), how="cross")
    reply = {"reply": pl.lit(" Answer: a"), "finish_reason": pl.lit("stop")}
    commit_answers(cache.get_reply_table(create_judge_context(study, JUDGE)), study, seeded, **reply)
    assert (
        build_consistency_table(build_settings(study), collect_consistency_replies(study, images))[
            "verdict"
        ].to_list()
        == expected
    )


@pytest.mark.parametrize(
    ("template", "is_changed"),
    [
        ("{{ messages }}", False),
        ("{% if enable_thinking is defined and enable_thinking %}<think>{% endif %}", False),
        ("{% if enable_thinking is defined and not enable_thinking %}<think></think>{% endif %}", True),
        ("Today is {{ strftime_now('%d %b %Y') }}.", True),
    ],
)
def test_cache_keys_change_only_with_the_prompt(template, is_changed, make_study, tmp_path):
    (directory := tmp_path / "model").mkdir()
    (directory / "config.json").write_text("{}")
    (directory / "chat_template.jinja").write_text(template)
    assert depends_on_default_variables(directory) == is_changed
    study = make_study(models={"local": {"source": str(directory)}})
    released = weights.get_cache_namespace(study.store, study.models["local"]) | {
        "version": 1,
        "temperature": 0.2,
    }
    assert (cache.get_label_table(create_judge_context(study, "local")).namespace != released) == is_changed
    assert (
        cache.get_reply_table(create_judge_context(study, "local")).namespace != released | {"max_tokens": 16}
    ) == is_changed


@pytest.mark.parametrize("entry", [{"system_prompt": "Be brief."}, {"template_arguments": {"style": 1}}])
def test_a_system_prompt_or_template_argument_is_part_of_the_cache_key(entry, make_study):
    for get_table in (cache.get_answer_table, cache.get_label_table, cache.get_reply_table):
        assert (
            get_table(create_judge_context(make_study(), JUDGE)).directory
            != get_table(create_judge_context(make_study(models={JUDGE: entry}), JUDGE)).directory
        )


def test_only_siglip2_stores_its_texts_in_lower_case(make_study, tmp_path):
    (directory := tmp_path / "model").mkdir()
    config = {"model_type": "siglip", "text_config": {"vocab_size": 256_000}}
    (directory / "config.json").write_text(json.dumps(config))
    sources = {"hub": "google/siglip2-base-patch16-224", "local": str(directory)}
    study = make_study(
        models={name: {"kind": "dual_encoder", "source": source} for name, source in sources.items()}
    )
    for name, expected in {"hub": 1, "local": 1, "siglip-b16": 2, "clip-b32": 2}.items():
        embeddings = Embeddings.from_study(study, name)
        embeddings.images.commit(pl.DataFrame({"pixels": ["image"], "vector": [[1.0]]}))
        embeddings.texts.commit(pl.DataFrame({"text": ["a vase", "A Vase"], "vector": [[1.0], [2.0]]}))
        assert embeddings.compute_logits(["image"], ["A Vase"]).item() == expected


def test_prune_keeps_both_tables_of_answers(make_study):
    study = make_study(branches=["faces"], faces=FACES | {"source": "illustrate", "count": 1})
    tables = {reference.table for reference in list_store_references(study)}
    for get_table in (cache.get_answer_table, cache.get_label_table):
        assert f"answers/{get_table(create_judge_context(study, JUDGE)).directory.name}" in tables


@pytest.mark.parametrize(("undecided", "reply_count"), [(0.4, 4 * 3), (0.0, 0)])
def test_replies_replace_a_search_that_exhausted_its_budget(undecided, reply_count, make_study):
    study, images = make_study(faces=FACES | {"judging": NO_CHECKS}), build_images(["face"])
    context = create_judge_context(study, JUDGE)
    commit_answers(cache.get_answer_table(context), study, images, p_a=0.6, p_b=0.0, undecided=undecided)
    assert create_schedule(study, JUDGE, images).workload.missing_questions == reply_count
    seeded = images.join(pl.DataFrame({"seed": study.faces.seeds}), how="cross")
    reply = {"reply": pl.lit("(b)"), "finish_reason": pl.lit("stop")}
    commit_answers(cache.get_reply_table(context), study, seeded, **reply)
    table = build_judgment_tables(study, JUDGE, study.faces.used_scenarios[0], images)[1]
    assert table.filter(order=1)["p_positive"].item() == (0 if reply_count else 1)


def test_log_odds_assign_the_undecided_probability_to_the_improbable_option():
    rows = [(0.9991, 1e-9, 9e-4), (1e-20, 1.0, 0.0), (0.5, 0.49, 0.01), (0.999, 0.0, 1e-3)]
    answers = pl.DataFrame(rows, ["p_a", "p_b", "undecided"], orient="row")
    actual = answers.select(bound_log_odds()).to_series().to_list()
    assert actual == pytest.approx([7.012, -46.052, 0, 6.907], abs=1e-3)
