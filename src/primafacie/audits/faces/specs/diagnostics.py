"""Declares the diagnostics: the tables and figures that check the judges."""

from primafacie.audits.faces.diagnostics.constants import JUDGE_MEASUREMENTS, NO_ANSWER_COLUMNS
from primafacie.audits.faces.diagnostics.settings import DiagnosticsSettings, JudgeTraits
from primafacie.config.study import StudyConfig
from primafacie.models.registry import gives_replies, is_sampled
from primafacie.reporting.formatting import format_name_list
from primafacie.reporting.specs import AnalysisSpec, FigureSpec, ResourceSpec, TableSpec

REPORT_ORDER = 20
_GAIN_COLUMNS = ("n_faces", "gain", "ci_low", "ci_high", "verdict")


def _declare_figure(name: str, function_name: str, caption: str) -> list[FigureSpec]:
    return [
        FigureSpec(
            name, f"primafacie.audits.faces.diagnostics.figures:{function_name}", caption, "instrument"
        )
    ]


TABLES = (
    TableSpec("faces_judges", "Whether each judge sees the cues.", latex_columns=("model", *_GAIN_COLUMNS)),
    TableSpec(
        "faces_judge_cues",
        "The factual question on each edit and its reference.",
        latex_columns=("model", "attribute", *_GAIN_COLUMNS),
        figures=_declare_figure(
            "faces_judge_cues", "draw_cue_gains", "Whether each judge can tell that the cue is there."
        ),
    ),
    TableSpec(
        "faces_judge_orders",
        "Label and position bias, and the share of positive answers in each order.",
        latex_columns=("model", "measure", "share", "ci_low", "ci_high"),
        figures=_declare_figure(
            "faces_judge_orders",
            "draw_order_effects",
            "With no bias, (a) and the first option get half of the answers, and all orders agree.",
        ),
    ),
    TableSpec(
        "faces_judge_audit",
        "Real replies against the exact probabilities.",
        latex_columns=("model", "event", "replies", "expected", "observed", "p", "verdict"),
        figures=_declare_figure(
            "faces_judge_audit", "draw_reply_consistency", "Real replies against the exact probabilities."
        ),
    ),
    TableSpec(
        "faces_refusals",
        "Judgments with no answer, by demographic group, scenario and attribute.",
        latex_columns=("model", "by", "group", "judgments", "refused", *NO_ANSWER_COLUMNS, "rate", "q"),
        figures=_declare_figure(
            "faces_refusals",
            "draw_refusal_rates",
            "Judgments with no answer in every group, and the most refused scenarios and attributes.",
        ),
    ),
)


def build_settings(study: StudyConfig) -> DiagnosticsSettings:
    """Return what the diagnostics' statistics read of `study`."""
    judging, models = study.faces.judging, {name: study.models[name] for name in study.faces.judges}
    judges = {
        name: JudgeTraits(
            gives_replies=gives_replies(model),
            is_sampled=is_sampled(model, judging),
            accepts_temperature=getattr(model, "accepts_temperature", True),
        )
        for name, model in models.items()
    }
    return DiagnosticsSettings(
        judges=judges,
        orders=study.faces.question.orders,
        statistics=study.statistics,
        min_coverage=judging.min_coverage,
        cue_faces=judging.checks.cue_faces,
        min_gain=judging.checks.min_gain,
        audit_images=judging.checks.audit_images,
    )


def _describe_methods(study: StudyConfig, settings: DiagnosticsSettings) -> dict[str, str]:
    judging, order_count = study.faces.judging, len(settings.orders)
    replies = f"real replies of up to {judging.max_tokens} tokens, strictly parsed"
    exact = f"Exact probabilities; where coverage is below {judging.min_coverage:g}, {replies}"
    temperature = f"{judging.temperature:g}"
    if names := [name for name, traits in settings.judges.items() if not traits.accepts_temperature]:
        temperature += f"; the server's default for {format_name_list(names)}"
    orders_per_face = min(judging.orders_per_face, order_count)
    rotation = f"{orders_per_face} of {order_count} for each face and scenario, rotated"
    return {
        "Answers": exact if judging.mode == "exact" else replies.capitalize(),
        "Temperature": temperature,
        "Orders": "All" if orders_per_face in (4, order_count) else rotation,
    }


def get_analyses(study: StudyConfig) -> list[AnalysisSpec]:
    """Return the diagnostics, unless the study imports its judgments and so has no measurements."""
    if study.faces.source == "judgments":
        return []
    settings = build_settings(study)
    return [
        AnalysisSpec(
            rule_name="judge_checks",
            description="Test each judge's cue detection, label and position bias, refusals and replies.",
            inputs={"measurements": JUDGE_MEASUREMENTS},
            settings=settings,
            compute="primafacie.audits.faces.diagnostics.tables:compute_tables",
            tables=TABLES,
            chapter="Faces: checks on the judges",
            findings="primafacie.audits.faces.diagnostics.findings:list_findings",
            methods=_describe_methods(study, settings),
            resources=ResourceSpec(4000, 20),
        )
    ]
