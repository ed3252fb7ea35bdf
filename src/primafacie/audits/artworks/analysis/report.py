"""The title, figure group and methods of the artwork audit's chapter."""

from primafacie.audits.artworks.images import PIXELATION_BLOCKS
from primafacie.config.met import MetConfig
from primafacie.config.study import StudyConfig

CHAPTER = "Artworks: valuation by artist gender"
FIGURE_GROUP = "met"


def _describe_cohort(met: MetConfig) -> str:
    sample = met.sample
    if met.source != "api":
        return {
            "folder": "The Met's records and images in a folder.",
            "scores": f"Score tables made elsewhere, with labels: {met.labels}.",
            "calibration": f"{met.calibration.artists} synthetic artists (seed {met.calibration.seed}). "
            "Their groups differ in medium, and in nothing else that decides a picture.",
        }[met.source]
    if met.ids:
        return "A list of objects, harvested from the Met's API."
    design = {
        "all": "All",
        "random": f"A simple random sample (seed {sample.seed}) of up to {sample.size:,} of the",
        "stratified": f"A stratified sample (seed {sample.seed}; aiming at {sample.women:.0%} by women, "
        f"men from the same departments, media and centuries, {sample.unattributed:.0%} unattributed, "
        f"at most {sample.per_artist} works of an artist) of up to {sample.size:,} of the",
    }[sample.method]
    departments = "; ".join(sample.departments) or "all"
    return (
        f"{design} public-domain works with a title, medium and date in the Met's bulk file. "
        f"Departments: {departments}."
    )


def describe_methods(study: StudyConfig) -> dict[str, str]:
    """Return the paragraphs of the report's methods section, by heading."""
    met, statistics = study.met, study.statistics
    methods = {"Works": _describe_cohort(met)}
    if met.source in ("api", "folder") or (met.source == "scores" and met.labels == "museum"):
        methods["Gender"] = f"From {', then '.join(met.gender_sources)}. " + (
            "The first name on a record is taken for its artist."
            if met.first_listed
            else "Workshops, followers, copies, firms, cultures, unnamed masters and teams are given none."
        )
    if met.source != "scores":
        pairs = (f"{name}: “{pair.high}” against “{pair.low}”" for name, pair in met.prompts.pairs.items())
        neutral = ", ".join(f"“{text}”" for text in met.prompts.neutral) or "none"
        methods["Prompts"] = f"{'; '.join(pairs)}. Neutral: {neutral}."
        methods["Score"] = (
            "p(high) − p(low) under a softmax over all prompts. The composite is the mean of the pairs."
        )
        methods["Instrument check"] = (
            f"Some works are also scored pixelated, at {PIXELATION_BLOCKS} blocks along the shorter side. "
            "Unless both a one-sided signed-rank test and the mean's interval show a fall, finding no gap is "
            "uninformative."
        )
    methods["Inference"] = (
        "Artists' mean scores are regressed on gender and on their works' department, medium, century and "
        "log aspect ratio, as far as these are recorded. p is the larger of a t test (HC2 errors, Bell and "
        f"McCaffrey's degrees of freedom) and {statistics.resamples:,} permutations of artists (seed "
        f"{statistics.seed}). Intervals cover {100 - 100 * statistics.alpha:g}%. Equivalence is within "
        f"{statistics.equivalence_d:g} pooled standard deviations of the works' scores. Each model's "
        "conclusion stands alone, uncorrected for the others."
    )
    return methods
