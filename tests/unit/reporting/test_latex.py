import polars as pl

from primafacie.reporting.latex import MAX_ROWS, render_latex_table
from primafacie.reporting.specs import TableSpec

SPEC = TableSpec("sizes", "80% of |Δ|.")


def test_numbers_are_aligned_and_reasons_become_notes():
    columns = {
        "sbs": [0.25, -1e-6, None],
        "p": [1e-12, 0.5, None],
        "verdict": "v",
        "reason": [None, "a_b", "a_b"],
    }
    latex = render_latex_table(SPEC, pl.DataFrame(columns))
    assert r"\caption{80\% of $|$$\Delta$$|$.}" in latex
    assert r"$0.250$ & $1 \times 10^{-12}$ & v &  \\" in latex
    assert r"$-1 \times 10^{-6}$ & $0.5$ & v & $1$ \\" in latex
    assert latex.count(r"1: a\_b.") == 1


def test_a_long_table_is_truncated_and_a_wide_one_split():
    numbers = {f"column_{index}": range(MAX_ROWS + 1) for index in range(15)}
    latex = render_latex_table(SPEC, pl.DataFrame({"name": "key"} | numbers))
    assert f"The first {MAX_ROWS} of {MAX_ROWS + 1} rows; sizes.csv has all." in latex
    assert latex.count("key & ") == 2 * MAX_ROWS
    assert all(f"column {index} " in latex for index in range(15))
