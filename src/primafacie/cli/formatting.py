"""Text tables for the terminal."""

from collections.abc import Container, Sequence

from tabulate import tabulate


def format_table(rows: Sequence[Sequence[str]], left_columns: Container[int]) -> str:
    """Return `rows` as text, with the column indices in `left_columns` left-aligned and the rest right."""
    alignments = ["left" if index in left_columns else "right" for index in range(len(rows[0]))]
    return tabulate(rows, tablefmt="plain", colalign=alignments, disable_numparse=True)
