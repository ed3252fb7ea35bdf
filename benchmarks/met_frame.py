"""Reading, attributing, counting and sampling a bulk file of 500,000 rows. Target: 15 s and 2 GB."""

import json
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl

from primafacie.audits.artworks.attribution import wikidata
from primafacie.audits.artworks.records import read_frame
from primafacie.audits.artworks.sources.api import sample_and_count_frame
from primafacie.config.met import PAPER_DEPARTMENTS
from primafacie.config.study import StudyConfig

ROW_COUNT, ARTIST_COUNT = 500_000, 60_000


def _create_study(directory: Path) -> StudyConfig:
    # Every artist's claims are cached, so no request is sent to this URL.
    met = {"services": {"wikidata": "http://127.0.0.1:9"}}
    return StudyConfig.load({"results_dir": directory, "branches": ["met"], "met": met})


def _write_frame(directory: Path) -> None:
    """Write a synthetic bulk file with the real one's 54 columns and size. A third of rows credit two."""
    rng = np.random.default_rng(0)

    def sample_values(*values: str) -> pl.Series:
        return pl.Series(values).gather(rng.integers(len(values), size=ROW_COUNT))

    def join_credits(first: pl.Expr, second: pl.Expr) -> pl.Expr:
        return (
            pl.when(pl.col("id") % 3 == 0).then(pl.concat_str(first, second, separator="|")).otherwise(first)
        )

    one, two = ((ARTIST_COUNT * rng.uniform(size=ROW_COUNT) ** 3).astype(int) + 1 for _ in range(2))
    numbers = pl.DataFrame(
        {
            "id": np.arange(1, ROW_COUNT + 1),
            "one": one,
            "two": two,
            "year": rng.integers(1200, 2000, ROW_COUNT),
        }
    )
    url = "https://www.wikidata.org/wiki/Q{}"
    columns = {
        "Object ID": pl.col("id"),
        "Is Public Domain": sample_values("True", "False"),
        "Department": sample_values(*PAPER_DEPARTMENTS, "Egyptian Art"),
        "Title": pl.format("Study number {},\nfrom a series", "id"),
        "Classification": sample_values("Prints", "Paintings", "Textiles"),
        "Medium": pl.format(
            "{}, state {}", sample_values("Etching", "Oil on canvas", "Silk", "Chalk"), pl.col("id") % 5000
        ),
        "Object Begin Date": pl.col("year"),
        "Object End Date": pl.col("year"),
        "Artist Role": join_credits(pl.lit("Artist"), pl.lit(sample_values("Publisher", "Artist"))),
        "Artist Prefix": join_credits(pl.lit(sample_values(*[" "] * 9, "Workshop of")), pl.lit(" ")),
        "Artist Display Name": join_credits(
            pl.format("Person Number{}", "one"), pl.format("Person Number{}", "two")
        ),
        "Artist Suffix": join_credits(pl.lit(" "), pl.lit(" ")),
        "Artist Gender": join_credits(
            pl.when(pl.col("one") % 25 == 0).then(pl.lit("Female")).otherwise(pl.lit("")), pl.lit("")
        ),
        "Artist Nationality": join_credits(pl.lit("French"), pl.lit("British")),
        "Artist Wikidata URL": join_credits(pl.format(url, "one"), pl.format(url, "two")),
    }
    unused = {f"Unused {index}": pl.format("value {}", "id") for index in range(54 - len(columns))}
    numbers.lazy().select(**columns, **unused).sink_csv(directory / "MetObjects.csv", include_bom=True)
    male = json.dumps([{"mainsnak": {"datavalue": {"value": {"numeric-id": 6581097}}}}])
    entities = pl.DataFrame({"entity": [f"Q{index + 1}" for index in range(ARTIST_COUNT)]})
    wikidata.open_claims_table(_create_study(directory)).commit(entities.with_columns(claims=pl.lit(male)))


def _measure_sampling(directory: Path) -> str:
    path, start = directory / "MetObjects.csv", time.perf_counter()
    sample, _ = sample_and_count_frame(_create_study(directory), read_frame(path, str(path)))
    seconds = time.perf_counter() - start
    peak_gb = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1e6
    size_mb = path.stat().st_size / 1e6
    return (
        f"{ROW_COUNT:,} rows ({size_mb:.0f} MB) to {sample.height:,} works: {seconds:.1f} s, {peak_gb:.2f} GB"
    )


def main() -> None:
    process_options = {"mp_context": multiprocessing.get_context("spawn"), "max_tasks_per_child": 1}
    with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(1, **process_options) as pool:
        pool.submit(_write_frame, Path(directory)).result()
        print(pool.submit(_measure_sampling, Path(directory)).result())
