"""Finds labels that are clipped or that overlap."""

import pkgutil
from itertools import combinations

import matplotlib as mpl
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

from primafacie.reporting.plots.style import STYLE, build_figure
from primafacie.tables.writer import read_output_table, write_table


def find_label_errors(spec, table, monkeypatch):
    """Check only the texts that are drawn: matplotlib keeps others, such as ticks beyond the axis."""
    boxes, draw_text = {}, Text.draw

    def record_text(text, renderer):
        draw_text(text, renderer)
        if text.get_visible() and text.get_text().strip():
            boxes[text] = text.get_window_extent(renderer).padded(-0.5)

    with mpl.rc_context(STYLE), monkeypatch.context() as patch:
        figure = build_figure(pkgutil.resolve_name(spec.draw), table)
        patch.setattr(Text, "draw", record_text)
        FigureCanvasAgg(figure).draw()
    assert boxes
    errors = [
        f"{spec.name}: '{text.get_text()}' is clipped"
        for text, box in boxes.items()
        if not all(figure.bbox.contains(*corner) for corner in box.get_points())
    ]
    return errors + [
        f"{spec.name}: '{first.get_text()}' covers '{second.get_text()}'"
        for first, second in combinations(boxes, 2)
        if boxes[first].overlaps(boxes[second])
    ]


def round_trip_tables(branch, tables, directory):
    """Return the tables as figures and findings receive them: written to CSV and read back."""
    for name, table in tables.items():
        write_table(table, directory / f"{branch}_{name}.csv", ["SYNTHETIC: simulated"])
    return {path.stem: read_output_table(path) for path in directory.glob(f"{branch}_*.csv")}
