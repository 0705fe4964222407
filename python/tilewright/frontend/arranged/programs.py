"""What one program sees of each view."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

from tilewright import builder as build
from tilewright.builder import View
from tilewright.core.geometry import Index
from tilewright.frontend.arranged.parameters import Arranged
from tilewright.frontend.arranged.sizing import Axes, Sizing


class Program:
    def __init__(self, sizing: Sizing, position: Sequence[Any]) -> None:
        self._sizing, self._position = sizing, position
        self._strays: dict[View, tuple[Arranged, View]] = {}
        self._copied: set[Arranged] = set()

    def tile(self, arranged: Arranged, view: View) -> View:
        if (axes := self._sizing.axes[arranged]) is not None:
            return self._at(view, axes)
        sizing, copy = self._sizing, self._copy

        class Stray(View):
            """No program has a tile of it. That is fine if it is unused, a table, or copied."""

            def check_accessible(self) -> None:
                raise sizing.disagreement(arranged)

            def offsets(self, axis: int | None = None) -> Any:
                raise sizing.disagreement(arranged)

            def store(self, value: Any, mask: Any = None, **hints: Any) -> None:
                if mask is not None or hints or not copy(self, value):
                    raise sizing.disagreement(arranged)

        stray = Stray(view.array, view.layout.then(Index((0,) * view.ndim)))
        self._strays[stray] = arranged, view
        return stray

    def _at(self, view: View, axes: Axes) -> View:
        tile: View = view[tuple(0 if axis is None else self._position[axis] for axis in axes)]
        return tile

    def _copy(self, target: View, source: object) -> bool:
        """Copy one stray to another whose tiles pair up with its own, as to the slot of a cache.

        Of the programs that would share a tile, only the first does so.
        """
        if not (isinstance(source, View) and {target, source} <= self._strays.keys()):
            return False
        (written, destination), (read, origin) = self._strays[target], self._strays[source]
        axes, others = (self._sizing.copy_axes[view] for view in (written, read))
        if axes is None or others is None or {*axes} - {None} != {*others} - {None}:
            return False
        if read in self._copied:  # It is loaded only now, and its variable may be from before.
            return False
        self._copied.add(written)
        firsts = (at == 0 for axis, at in enumerate(self._position) if axis not in axes)
        build.branch(
            reduce(operator.and_, firsts, True),
            lambda: self._at(destination, axes).store(self._at(origin, others)),
            lambda: None,
        )
        return True
