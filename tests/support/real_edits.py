"""Real edits from Figure 1 of StylisticBias (Kolli et al., CC BY 4.0), as they are and mismatched."""

import polars as pl

from primafacie.config.stimuli import BASE
from tests.support.injected_faults import validate_manifest


def validate_real_edits(data_directory, output_directory):
    """Return each edit's verdict for each `case`: `true`, `other face` and `other label`.

    Every case is a face of its own, so the checks of duplicates and look-alikes are left out of `passed`.
    """
    images = pl.read_csv(data_directory / "real-edits/manifest.csv")
    images = images.with_columns(path=pl.lit(f"{data_directory}/real-edits/") + pl.col("path"))
    bases, edits = (
        dict(images.filter(attribute=BASE)["face", "path"].rows()),
        images.filter(pl.col("attribute") != BASE),
    )
    results = []
    for face, attribute, path in edits.iter_rows():
        cases = [("true", face, attribute)]
        cases += [("other face", other, attribute) for other in bases if other != face]
        cases += [("other label", face, label) for label in edits["attribute"] if label != attribute]
        results += [(case, base, label, attribute, path) for case, base, label in cases]
    cases = pl.DataFrame(results, ["case", "base", "attribute", "true_label", "path"], orient="row")
    cases = cases.with_columns(face=pl.format("{}_{}", "base", "true_label"))
    originals = cases.select(
        "face", attribute=pl.lit(BASE), path=pl.col("base").replace_strict(bases)
    ).unique()
    pl.concat([originals, cases.select(originals.columns)]).write_csv(output_directory / "manifest.csv")
    # With the largest `cohort`, copies of two bases do not form one.
    _, attempts = validate_manifest(
        output_directory / "manifest.csv", output_directory / "results", cohort=50
    )
    outcomes = pl.col("^.*_check$").exclude("duplicate_check", "look_alike_check")
    attempts = attempts.with_columns(passed=~pl.any_horizontal(outcomes.eq_missing("fail")))
    return cases.drop("path").join(attempts, on=["face", "attribute"])
