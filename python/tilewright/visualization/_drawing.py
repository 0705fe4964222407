"""The only code that uses matplotlib. It never touches `pyplot`, so no window opens."""

import io
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.core.errors import Error
from tilewright.visualization._footprints import Footprint

MAX_CELLS = 2**16
"""Of a view that is drawn cell by cell."""

_MAX_LABELS = 1024
_MAX_PIXELS = 256
_MAX_GRID_LINES = 64
_MAX_INCHES = 14
_CELL_INCHES = 0.36
_PANEL_INCHES = 3.2
_PANELS_IN_A_ROW = 4
_MARGIN = 0.18
"""Between a box and what it holds, in cells."""

_COLORS = ("#f0f0f0", "#56b4e9", "#e69f00", "#009e73")
"""Untouched, read, written and both. Colour-blind readers can tell them apart."""


class Drawing:
    """A picture. A notebook shows it inline, and `figure` is its matplotlib figure."""

    def __init__(self, figure: Any) -> None:
        self.figure = figure

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture in the format that the suffix names, such as .png, .svg or .pdf."""
        try:
            self.figure.savefig(os.fspath(path), dpi=150, bbox_inches="tight")
        except (OSError, TypeError, ValueError) as error:
            raise Error(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None

    def _repr_png_(self) -> bytes:
        stream = io.BytesIO()
        self.figure.savefig(stream, format="png", bbox_inches="tight")
        return stream.getvalue()


def _new_figure(width: float, height: float) -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise Error("drawing needs matplotlib", remedy="pip install matplotlib") from None
    return Figure((width, height), layout="constrained")


def _as_matrix(shape: Sequence[int]) -> tuple[int, int]:
    """The last axis runs across, and all the others down."""
    return math.prod(shape[:-1]), math.prod(shape[-1:])


def _rectangles(levels: Sequence[Sequence[int]]) -> list[Any]:
    """The four corners of every item of each level, in row-major order."""
    sizes: list[Any] = [np.ones(2)]
    steps: list[Any] = []
    for depth, level in enumerate(reversed(levels)):
        rows, columns = _as_matrix(level)
        gap = _MARGIN if depth else 0
        places = np.indices((rows, columns)).reshape(2, -1).T[:, ::-1]
        steps.insert(0, _MARGIN + places * (sizes[0] + gap))
        sizes.insert(0, np.array([columns, rows]) * (sizes[0] + gap) - gap + 2 * _MARGIN)
    origins, rectangles = np.zeros((1, 2)), []
    for step, size in zip(steps, sizes[1:], strict=True):
        origins = (origins[:, None] + step).reshape(-1, 2)
        rectangles.append(origins[:, None] + size * np.array([[0, 0], [1, 0], [1, 1], [0, 1]]))
    return rectangles


def draw_tiles(offsets: Any, levels: Sequence[Sequence[int]], color: Any) -> Drawing:
    shapes = " of ".join(str(tuple(level)) for level in levels)
    if not 0 < offsets.size <= MAX_CELLS:
        remedy = f"use sizes that give it from 1 to {MAX_CELLS} elements"
        raise Error(f"cannot draw a view of shape {shapes}", remedy=remedy)
    *boxes, cells = _rectangles(levels)
    width, height = (boxes[0] if boxes else cells).max((0, 1)) + _MARGIN
    inches = min(_CELL_INCHES, _MAX_INCHES / max(width, height))
    figure = _new_figure(width * inches + 0.2, height * inches + 0.5)

    from matplotlib.collections import PolyCollection
    from matplotlib.colors import is_color_like

    if color is not None and not is_color_like(color):
        raise Error(f"{color!r} is not a colour", remedy='use a name, or a code such as "#56b4e9"')
    axes, is_data = figure.add_subplot(), offsets.reshape(-1) >= 0
    layers = [(box, {"facecolor": (0, 0, 0, 0.06), "edgecolor": "0.3"}) for box in boxes] + [
        (cells[is_data], {"facecolor": _COLORS[1] if color is None else color, "edgecolor": "w"}),
        (cells[~is_data], {"facecolor": "w", "edgecolor": "0.6", "hatch": "////"}),
    ]
    for corners, style in layers:
        axes.add_collection(PolyCollection(corners, linewidth=2 * inches, **style))
    if offsets.size <= _MAX_LABELS:
        points = 90 * inches / max(len(str(offsets.max())), 3)
        for center, offset in zip(cells[is_data].mean(1), offsets.flat[is_data], strict=True):
            axes.text(*center, str(offset), ha="center", va="center", fontsize=points)
    axes.set(xlim=(0, width), ylim=(height, 0), aspect="equal")
    axes.set_title(shapes, fontsize=10)
    axes.set_axis_off()
    return Drawing(figure)


def draw_footprints(
    footprints: Sequence[Footprint], position: Sequence[int] | None, labels: Sequence[str]
) -> Drawing:
    if not footprints:
        raise Error("there is no array to draw")
    rows, columns = -(-len(footprints) // _PANELS_IN_A_ROW), min(len(footprints), _PANELS_IN_A_ROW)
    shapes = [_as_matrix(footprint.read.shape) for footprint in footprints]
    height = _PANEL_INCHES * max(map(_box_aspect, shapes)) + 0.6
    figure = _new_figure(columns * _PANEL_INCHES, rows * min(height, _PANEL_INCHES) + 0.7)

    from matplotlib.patches import Patch

    for number, footprint in enumerate(footprints, start=1):
        _draw_footprint(figure.add_subplot(rows, columns, number), footprint)
    keys = [Patch(color=c, label=label) for c, label in zip(_COLORS[1:], labels, strict=False)]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    figure.suptitle(f"program {list(position or [0])}")
    return Drawing(figure)


def _draw_footprint(axes: Any, footprint: Footprint) -> None:
    from matplotlib.colors import ListedColormap
    from matplotlib.ticker import MaxNLocator

    shape = footprint.read.shape
    rows, columns = matrix = _as_matrix(shape)
    axes.set_title(f"{footprint.name} {shape}", fontsize=10, parse_math=False)
    if not footprint.read.size:
        axes.set_axis_off()
        return
    kinds = _shrink(footprint.read.reshape(matrix)) + 2 * _shrink(footprint.written.reshape(matrix))
    extent, colors = (-0.5, columns - 0.5, rows - 0.5, -0.5), ListedColormap(_COLORS)
    axes.imshow(kinds, colors, vmin=0, vmax=3, extent=extent, aspect="auto", interpolation="none")
    axes.set_box_aspect(_box_aspect(matrix))
    for axis, size in ((axes.yaxis, rows), (axes.xaxis, columns)):
        axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 4, 8], integer=True, min_n_ticks=1))
        if max(matrix) <= _MAX_GRID_LINES:
            axis.set_ticks(np.arange(size - 1) + 0.5, minor=True)
    axes.grid(which="minor", color="w", linewidth=0.6)
    axes.tick_params(which="both", length=0, labelsize=8)


def _box_aspect(matrix: tuple[int, int]) -> float:
    """Cells are square, unless the array would be too thin to see."""
    return min(max(matrix[0] / max(matrix[1], 1), 1 / 8), 8)


def _shrink(touched: Any) -> Any:
    """A smaller matrix in which one touched element still shows."""
    for axis, size in enumerate(touched.shape):
        if size > _MAX_PIXELS:
            starts = np.arange(_MAX_PIXELS) * size // _MAX_PIXELS
            touched = np.logical_or.reduceat(touched, starts, axis)
    return touched
