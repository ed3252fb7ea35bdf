"""The outputs of versions up to 0.2.0, which kept no records. New outputs never belong in these lists."""

import re
from pathlib import Path

_FACE_FIGURES = """agreement asymmetry attribute_effects attribute_group_effects attribute_scenario_effects
    category_effects concentration_curve family_scenarios judge_audit judge_cues judge_orders
    pass_by_attribute pass_by_group refusals scenario_effects sensitivity validation_checks variation"""
_FACE_TABLES = f"""{_FACE_FIGURES} concentration control_effects examples excluded_pairs families
    group_levels interactions judges mixed_model mixed_model_levels pass_by_attribute_and_group
    scenario_category_effects validation"""
_MET_FIGURES = "distributions equivalence flow gaps instrument representation"
_MET_TABLES = """agreement comparisons departments distributions equivalence flow instrument logit_comparisons
    paper_regression provenance regression representation unattributed works"""
_FACE_MEASUREMENTS = """attempts images judge_audit judge_cues judge_tallies judgments validation
    paired/bases paired/images paired/judges paired/shifts"""
_MET_MEASUREMENTS = "collection frame provenance works"
# Each branch's first jobs with outputs. Jobs that only fill the store write no record, even in this version.
_FIRST_JOB_LOGS = """face_images.log face_image face_validation.log paired_shifts.log met_collection.log
    attribute_works.log check_provenance.log import_scores.log unpack_bundle.log"""
_JOB_BY_GENERIC_OUTPUT = {"report.html": "report", "faces/judgments.parquet": "export_judgments"}


def _list_fixed_names() -> list[str]:
    names = ["report.html", "bundle.zip", "faces/contact_sheets/.snakemake_timestamp"]
    for branch, tables, figures, measurements in (
        ("faces", _FACE_TABLES, _FACE_FIGURES, _FACE_MEASUREMENTS),
        ("met", _MET_TABLES, _MET_FIGURES, _MET_MEASUREMENTS),
    ):
        for stem in (f"{branch}_{table}" for table in tables.split()):
            names += [f"tables/{stem}.csv", f"tables/{stem}.tex", f"captions/{stem}.csv.rst"]
        for stem in (f"{branch}_{figure}" for figure in figures.split()):
            names += [f"figures/{stem}.{suffix}" for suffix in ("csv", "pdf", "png")]
            names.append(f"captions/{stem}.png.rst")
        names += [f"{branch}/{measurement}.parquet" for measurement in measurements.split()]
    return names


def find_legacy_outputs(results_directory: Path) -> list[str]:
    """Return the files that versions up to 0.2.0 wrote to `results_directory`, relative to it.

    The list is empty unless a job's log or a table shows that such a version ran there. Where a user's file
    could match an output's name or pattern, the log of that job must exist too.
    """

    def has_log(*names: str) -> bool:
        return any((results_directory / "logs" / f"{name}.log").exists() for name in names)

    glob = results_directory.glob
    paths = [results_directory / name for name in _list_fixed_names()]
    paths += [
        path for path in glob("faces/judgments/*/*/*") if re.fullmatch(r"seed-?\d+\.parquet", path.name)
    ]
    paths += [path for path in glob("faces/contact_sheets/*.jpg") if has_log("contact_sheets")]
    paths += [
        path for path in glob("faces/images/*/*.png") if has_log(f"face_image/{path.parent.name}/{path.stem}")
    ]
    paths += [
        path
        for path in glob("met/scores/*.parquet")
        if has_log(f"met_scores/{path.stem}", "import_scores", "unpack_bundle")
    ]
    names = sorted(path.relative_to(results_directory).as_posix() for path in paths if path.is_file())
    log_directory = results_directory / "logs"
    if log_directory.is_dir():
        names = [
            name
            for name in names
            if name not in _JOB_BY_GENERIC_OUTPUT or has_log(_JOB_BY_GENERIC_OUTPUT[name])
        ]
    has_run = (
        any(name.startswith("tables/") for name in names)
        or any((log_directory / name).exists() for name in _FIRST_JOB_LOGS.split())
        or has_log(*_JOB_BY_GENERIC_OUTPUT.values())
    )
    # A bundle with no other output is one that the user put there.
    return names if has_run and names != ["bundle.zip"] else []
