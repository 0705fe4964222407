"""Arranged kernels on jagged arrays. A jagged size is the length of the program's own row."""

from collections.abc import Hashable, Mapping
from functools import reduce
from typing import Any

from tilewright import builder as build
from tilewright.builder import View, jagged_axes
from tilewright.builder.jagged_axes import Rows, Shares
from tilewright.core import symbolic
from tilewright.core.errors import Error
from tilewright.core.sources import JaggedSpec
from tilewright.core.symbolic import Application, Size
from tilewright.frontend import bodies
from tilewright.frontend.arranged.calls import Call
from tilewright.frontend.arranged.parameters import Input
from tilewright.frontend.arranged.sizing import JAGGED
from tilewright.frontend.arranged.tensor import is_symbol


class JaggedCall(Call):
    """Along an axis of the grid that is jagged in some view, programs go on until all views end."""

    def __init__(
        self, source: Any, values: Mapping[Input, Any], keywords: Mapping[str, Any]
    ) -> None:
        self.jagged = {i: _checked(i, value) for i, value in values.items() if i.tensor.jagged_dim}
        firsts: dict[Hashable, Input] = {}
        self.owners = {i: firsts.setdefault(value.rows, i) for i, value in self.jagged.items()}
        """The first input that has the very offsets of each."""
        dense = {
            input: value.dense(symbolic.variable(f"{JAGGED}'{self.owners[input].name}'"))
            for input, value in self.jagged.items()
        }
        super().__init__(source, {**values, **dense}, keywords)
        self.key += tuple((self.owners[i].name, value.indices) for i, value in self.jagged.items())
        self.index_arguments = [a for i in firsts.values() for a in self.jagged[i].index_arguments]

    def _build(self, evaluator: bodies.Evaluator) -> None:
        sizes = self.sizing.replacements()
        inputs = self._declare_all(sizes)
        self._labels = {i: str(self._shape(i, sizes)[v.dim]) for i, v in self.jagged.items()}
        rows = {i: self._rows(i, sizes, inputs) for i in dict.fromkeys(self.owners.values())}
        wanted, batch = self._counts(), self._batch_axis()
        dense = [[count for count in own if not self._is_jagged(count)] for own in wanted]
        loops = [axis for axis, own in enumerate(wanted) if own != dense[axis]]
        counts = [own[0] if own else 1 for own in dense]
        counts = [symbolic.maximum(n, 1) if a in loops else n for a, n in enumerate(counts)]
        # An axis that no dense view sizes shares its place in the grid with the rows.
        spread = next((axis for axis in loops if not dense[axis]), None)
        shared = None
        if spread is not None and batch is not None:
            names = symbolic.variables(wanted[spread][0])
            owner = next(self.owners[i] for i, label in self._labels.items() if label in names)
            shared = Shares(rows[owner], self._stride(wanted[spread][0]))
            counts[batch] = shared.programs

        with build.grid(counts, flat=True) as found:
            position: list[Any] = list(found)
            if shared and spread is not None and batch is not None:
                position[batch], position[spread], counts[spread] = shared.of(position[batch])
            row = 0 if batch is None else position[batch]
            inputs |= {i: self._row_of(i, inputs[i], rows[o], row) for i, o in self.owners.items()}
            views = self._arrange_all(evaluator, inputs, sizes)

            def walk(axes: list[int], at: list[Any]) -> None:
                if not axes:
                    self._apply(evaluator, inputs, views, at)
                    return
                axis, stop = axes[0], reduce(symbolic.maximum, wanted[axes[0]])

                def iteration(index: Any, _: None) -> None:
                    walk(axes[1:], [*at[:axis], index, *at[axis + 1 :]])

                build.for_loop(at[axis], stop, counts[axis], iteration, None)

            walk(loops, position)

    def _counts(self) -> list[list[Size]]:
        """For each axis of the grid, the size that each view gives it."""
        assert self.sizing.leader is not None
        counts: list[list[Size]] = [[] for _ in self.sizing.leader.layout.levels[0]]
        for view, axes in self.sizing.axes.items():
            for axis, size in zip(axes or (), view.layout.levels[0], strict=False):
                if axis is not None:
                    counts[axis].append(self._size(size))
        return counts

    def _row_of(self, input: Input, values: View, rows: Rows, row: Any) -> View:
        """The array as one program sees it, in which every row is its own."""
        place = rows.at(row)
        length = rows.name_length(self._labels[input], row, place.length)
        view = place.of(values, self.jagged[input].dim - 1, length).unsqueeze(0)
        return view.expand([rows.count, *[-1] * (view.ndim - 1)]).as_source()

    def _declare(self, input: Input, dtype: Any, sizes: dict[str, Size]) -> Any:
        if input not in self.jagged:
            return super()._declare(input, dtype, sizes)
        shape = self._shape(input, sizes)
        shape[self.jagged[input].dim] = symbolic.variable(f"{self.owners[input].name}.total")
        labels = [size if isinstance(size, int) or is_symbol(size) else None for size in shape[1:]]
        return build.array(input.name, labels, dtype, input.tensor.other)

    def _rows(self, owner: Input, sizes: dict[str, Size], inputs: Mapping[Input, Any]) -> Rows:
        spec = self.jagged[owner]
        total, batch = inputs[owner].sizes[spec.dim - 1], self._shape(owner, sizes)[0]
        rows = Rows.declare(owner.name, spec.indices, batch, total)
        for input in (input for input, first in self.owners.items() if first is owner):
            jagged_axes.define_size(self._labels[input], 0)  # Until a program gives it a value.
            if str(own := self._shape(input, sizes)[0]) not in build.current().variables:
                jagged_axes.define_size(str(own), batch)
        return rows

    def _is_jagged(self, size: Size) -> bool:
        return not symbolic.variables(size).isdisjoint(self._labels.values())

    def _stride(self, count: Size) -> Size:
        """Of the tiles that `count` counts. Any other share of a row is right too, but slower."""
        atoms = (atom for atom in symbolic.atoms_in(count) if isinstance(atom, Application))
        strides = [a.rhs for a in atoms if a.function == "div" and not self._is_jagged(a.rhs)]
        stride: Size = symbolic.maximum(strides[0], 1) if strides else 1
        return stride

    def _batch_axis(self) -> int | None:
        """The axis of the grid along which the rows lie, unless there is just one row."""
        found = set()
        for view in (view for view in self.sizing.views if view.input in self.jagged):
            if (axes := self.sizing.axes[view]) is None:
                raise self.sizing.disagreement(view)
            elements = tuple(
                tuple(
                    0 if n == 1 else symbolic.variable(f"#{depth}.{a}") for a, n in enumerate(level)
                )
                for depth, level in enumerate(view.layout.levels)
            )
            (row, *_), _ = view.layout.locate(elements)
            if row != 0 and row not in elements[0]:
                message = (
                    f"each program must see one row of '{view.name}', along an axis of the grid"
                )
                raise Error(
                    message, remedy="give the batch a tile size of 1, and do not flatten it"
                )
            found.add(None if row == 0 else axes[elements[0].index(row)])
        if len(found) > 1:
            raise Error("the jagged arrays must have their batch along one axis of the grid")
        return found.pop()


def _checked(input: Input, value: object) -> JaggedSpec:
    name, dim = input.name, input.tensor.jagged_dim
    if not isinstance(value, JaggedSpec):
        remedy = "pass tw.Jagged(values, offsets), or a nested tensor"
        raise Error(f"'{name}' has a jagged_dim, so it must be jagged", remedy=remedy)
    if value.dim != dim:
        raise Error(f"the jagged axis of '{name}' must be axis {dim}, not {value.dim}")
    return value
