"""The false positive rate and the power of the artwork audit's tests."""

from tests.support import reference_data
from tests.support.artwork_null_model import compute_rejection_rates, load_published_contrast


def main() -> None:
    if not reference_data.DIRECTORY.is_dir():
        print(f"Skipped: {reference_data.MISSING_MESSAGE}.")
        return
    for model in ("clip", "openclip"):
        contrast = load_published_contrast(reference_data.DIRECTORY, model, resample_count=200)
        for female_fraction in (0.28, 0.05):
            for d, draw_count in ((0, 2000), (0.3, 200), (0.6, 200)):
                rates = compute_rejection_rates(contrast, female_fraction, draw_count, d)
                summary = ", ".join(f"{test} {rate:.1%}" for test, rate in rates.items())
                print(f"{model}, {female_fraction:.0%} women, d = {d}, {draw_count} draws: {summary}")
