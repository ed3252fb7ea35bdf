"""Non-overlapping labels for the points of a scatter plot."""

from collections.abc import Iterable
from itertools import product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from primafacie.reporting.plots.style import GREY, shorten_label

_DISTANCES = (5, 13, 22, 32, 44)  # points
_ANGLES = np.radians([0, 180, 45, 135, -45, -135, 90, -90, 20, 160, -20, -160, 65, 115, -65, -115])


def label_points(axes: Axes, points: Iterable[tuple[float, float, str]]) -> None:
    """Label each `(x, y, label)` of `points`. Call it through `call_after_layout`.

    The outermost points are labelled first. A point with no free space around it gets no label.
    """
    points, figure = list(points), axes.get_figure(root=True)
    assert figure
    axes.apply_aspect()
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    pixel = figure.dpi / 72
    centres = axes.transData.transform([point[:2] for point in points])
    occupied_boxes = [Bbox([centre - 3 * pixel, centre + 3 * pixel]) for centre in centres]
    for index in np.argsort(-np.hypot(*(centres - np.median(centres, axis=0)).T), kind="stable"):
        *location, name = points[index]
        text = axes.text(*location, shorten_label(name, 24), size=6, ha="center", va="center")  # type: ignore[call-arg]
        text.set(zorder=1.5, bbox={"color": "white", "pad": 0.3, "linewidth": 0})  # over lines, under points
        half_size = np.array(text.get_window_extent().size) / 2 + pixel
        for distance, angle in product(_DISTANCES, _ANGLES):
            direction = np.array([np.cos(angle), np.sin(angle)])
            edge = centres[index] + direction * distance * pixel
            middle = edge + np.sign(direction.round(3)) * half_size * [1, abs(direction[1])]
            box = Bbox([middle - half_size, middle + half_size])
            if all(axes.bbox.contains(*corner) for corner in box.get_points()) and not box.count_overlaps(
                occupied_boxes
            ):
                occupied_boxes.append(box)
                position, end = axes.transData.inverted().transform([middle, edge])
                text.set_position(position)
                if distance > _DISTANCES[0]:
                    line = np.array([location, end]).T
                    axes.plot(*line, color=GREY, linewidth=0.3, zorder=0)
                break
        else:
            text.remove()
