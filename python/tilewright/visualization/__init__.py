"""Pictures of views, and of what a program touches. They need matplotlib, and no GPU."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright.core.errors import Error
from tilewright.core.reporting import for_the_user
from tilewright.frontend.arranged.tensor import Tensor, layout_of
from tilewright.runtime.kernel import Kernel
from tilewright.visualization._drawing import Drawing, draw_footprints, draw_tiles
from tilewright.visualization._footprints import Footprint, position_in, trace_program

__all__ = ["Drawing", "visualize", "visualize_arrangement", "visualize_program"]


def visualize(
    tensor: Tensor, color: Any = None, save_path: str | os.PathLike[str] | None = None
) -> Drawing:
    """Draw the nested tiles of a view whose sizes are known.

    Each cell shows the flat offset of its source element. Cells outside the source are hatched.
    """
    with for_the_user():
        offsets, levels = _evaluate(tensor)
        drawing = draw_tiles(offsets, levels, color)
        if save_path is not None:
            drawing.save(save_path)
        return drawing


def visualize_arrangement(
    arrangement: Callable[..., Any], tensors: Sequence[Tensor], program: int | Sequence[int] = 0
) -> Drawing:
    """Draw the elements of each tensor that an arrangement gives to one program.

    All sizes must be known. `program` is a position in the grid, or its row-major number.
    """
    with for_the_user():
        views = arrangement(*tensors)
        footprints, position = [], None
        for view in views if isinstance(views, tuple | list) else [views]:
            offsets, levels = _evaluate(view)
            if view.source.ndim:
                position = position_in(levels[0], program)
                given = np.zeros(view.source.shape, bool)
                given.flat[offsets[position][offsets[position] >= 0]] = True
                footprints.append(Footprint(view.source.name, given, np.zeros_like(given)))
        return draw_footprints(footprints, position, labels=["in its view"])


def visualize_program(
    kernel: Kernel, program: int | Sequence[int], /, *args: Any, **kwargs: Any
) -> Drawing:
    """Draw the elements that one program of `kernel(*args, **kwargs)` reads and writes.

    `program` is a position in the grid, or its row-major number. That program alone runs, in the
    interpreter, on copies of the arrays. A `tw.spec` stands for an array of zeros.
    """
    with for_the_user():
        if not isinstance(kernel, Kernel):
            raise Error(f"expected a kernel, not {type(kernel).__name__}")
        footprints, position = trace_program(kernel, program, args, kwargs)
        return draw_footprints(footprints, position, labels=["read", "written", "both"])


def _evaluate(view: object) -> tuple[Any, Any]:
    if not isinstance(view, Tensor):
        raise Error(f"expected a tw.Tensor or a view of one, not {type(view).__name__}")
    return view.eval(), layout_of(view).levels
