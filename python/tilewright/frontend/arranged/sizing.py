"""What the shapes of one call mean for the views: whether they are valid, and what is constant."""

import itertools
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from tilewright.core import symbolic
from tilewright.core.errors import Error
from tilewright.core.geometry import Layout
from tilewright.core.sources import ArraySpec
from tilewright.core.symbolic import Size, Variable
from tilewright.core.symbols import BlockSize, Parameter, as_expression
from tilewright.frontend.arranged.parameters import Arranged, Input, Parameters
from tilewright.frontend.arranged.tensor import is_symbol

Axes: TypeAlias = tuple[int | None, ...]
"""For each axis of a view's outermost level, the grid's axis, or `None` if its size is 1."""

JAGGED = "the length of a row of "
"""Starts the name of the variable that a jagged size is, where the others are numbers."""


class Sizing:
    """Checks a call. A trace depends on it only through `key`."""

    def __init__(
        self, parameters: Parameters, arrays: Mapping[Input, ArraySpec], keywords: Mapping[str, Any]
    ) -> None:
        self.views = [view for view in parameters.views if view.input in arrays]
        self.values: dict[str, Size] = {}
        """The number that each symbol stands for in this call."""
        self.labels: dict[str, str] = {}
        """For a symbol that is the size of an array, its name in the IR and in errors."""
        self._solve(arrays, keywords)
        for variable in parameters.variables:
            check_bounds(variable, self.values.get(variable.name))
        self._layouts = {view: self._layout(view) for view in self.views}
        self.constants = self._constants(parameters.variables)
        self._merged: dict[str, str] = {}
        ranks = {view: (len(view.layout.levels) > 1, bool(view.input.sizes)) for view in self.views}
        self.leader = max(self.views, key=ranks.__getitem__, default=None)
        """The view whose outermost level is the grid: the first that has tiles, if any has."""
        self._strides = {input: array.strides for input, array in arrays.items()}
        self.repeated: dict[tuple[Input, int], None] = {}
        """The axes of arrays that agree with the grid only because their stride is 0."""
        self.axes = {view: self._align(view) for view in self.views}
        """`None` for a view that disagrees with the grid."""
        strays = (view for view in self.views if self.axes[view] is None)
        self.copy_axes = {view: self._align(view, stretch=True) for view in strays}
        """For such a view, its axes if it disagrees only where it has a single tile."""
        middles = [n for view in self.views for level in view.layout.levels[1:-1] for n in level]
        for first, second in itertools.combinations(dict.fromkeys(middles), 2):
            self._merge_alike(first, second)

    @property
    def key(self) -> tuple[Any, ...]:
        alignments = *self.axes.values(), *self.copy_axes.values(), *self.repeated
        return *self.replacements().items(), *alignments

    def replacements(self) -> dict[str, Size]:
        """What each symbol becomes in the IR. Sizes that are known to be equal share a label."""
        return {
            name: self.values[name]
            if name in self.constants
            else symbolic.variable(self.labels[self._root(name)])
            for name in sorted(self.values)
        }

    def value_of(self, size: Size) -> Size:
        """A size of the IR, for this call."""
        return symbolic.substitute(size, {n: self.values[name] for name, n in self.labels.items()})

    def merge(self, first: Size, second: Size) -> bool:
        """Give two sizes of the IR one label, if each is just a label."""
        names = {label: name for name, label in self.labels.items()}
        if str(first) not in names or str(second) not in names:
            return False
        self._join(names[str(first)], names[str(second)])
        return True

    def disagreement(self, view: Arranged) -> Error:
        assert self.leader is not None
        grids = [f"'{v.name}' has {self._describe_grid(v)}" for v in (view, self.leader)]
        return Error(
            f"the grids disagree: {grids[0]}, but {grids[1]}",
            remedy="pass arrays whose sizes match, or `expand` a view that programs share",
        )

    def _solve(self, arrays: Mapping[Input, ArraySpec], keywords: Mapping[str, Any]) -> None:
        origins: dict[str, str] = {}
        for name, value in keywords.items():
            if isinstance(value, bool) or not isinstance(value, numbers.Integral):
                message = f"'{name}' is neither a parameter nor a symbol with an integer value"
                raise Error(f"{message}: it is {value!r}")
            self.values[name], origins[name] = int(value), f"the keyword {name}"
        axes = [
            (declared, size, f"{input.name}.shape[{axis}]")
            for input, array in arrays.items()
            for axis, (declared, size) in enumerate(zip(input.sizes, array.shape, strict=True))
        ]
        for declared, size, label in axes:
            if is_symbol(declared) and str(declared) not in self.values:
                name = str(declared)
                self.values[name], self.labels[name], origins[name] = size, label, label
        for declared, size, label in axes:
            if (wanted := symbolic.substitute(declared, self.values)) != size:
                origin = origins.get(str(declared))
                need = f"equal {origin}, which is {wanted}" if origin else f"be {wanted}"
                raise Error(f"{label} is {size}, but must {need}")

    def _layout(self, view: Arranged) -> Layout:
        """The view with only the block sizes left unknown. Raises `Error` if it is invalid."""
        layout = Layout.of([symbolic.substitute(n, self.values) for n in view.layout.source_shape])
        for move in view.moves:
            layout = move.substituted(self.values).apply(layout)
        return layout

    def _constants(self, variables: Sequence[Variable]) -> set[str]:
        declared = {v.name for v in variables if isinstance(v, Parameter) and v.constexpr}
        tiles = [view.layout.levels[-1] for view in self.views if len(view.layout.levels) > 1]
        spanned = {name for shape in tiles for size in shape for name in symbolic.variables(size)}
        return {
            name
            for name, value in self.values.items()
            # An empty axis has no static tile. A tile's axis of size 1 may have to broadcast.
            if name not in self.labels
            or (name in declared and value and isinstance(value, int))
            or (name in spanned and value == 1)
        }

    def _align(self, view: Arranged, *, stretch: bool = False) -> Axes | None:
        assert self.leader is not None
        if not view.input.sizes and not view.moves:
            return ()  # Every program sees an array of rank 0, as it does a scalar.
        mine, theirs = (self._layouts[v].levels[0] for v in (view, self.leader))
        pairs = {axis: axis for axis in range(len(mine))}
        if len(mine) != len(theirs):
            axes = _long_axes(mine), _long_axes(theirs)
            if len(axes[0]) != len(axes[1]):
                return None
            pairs = dict(zip(*axes, strict=True))
        for axis, other in list(pairs.items()):
            first, second = view.layout.levels[0][axis], self.leader.layout.levels[0][other]
            if _is_jagged(mine[axis]) or _is_jagged(theirs[other]):
                self._merge_alike(first, second)
                continue  # The shorter view goes out of bounds.
            are_alike = _renaming(first, second) is not None
            if not _always_equal(mine[axis], theirs[other]):
                if (stretch and mine[axis] == 1) or (not are_alike and self._repeats(view, first)):
                    del pairs[axis]
                    continue
                return None
            # Counts of the same tuned tile must not agree merely because the arrays are small.
            if are_alike and self._with_unit_blocks(first) != self._with_unit_blocks(second):
                return None
            self._merge_alike(first, second)
        return tuple(None if n == 1 else pairs.get(a) for a, n in enumerate(view.layout.levels[0]))

    def _repeats(self, view: Arranged, count: Size) -> bool:
        """Whether `count` is the size of a broadcast axis, along which any tile is as good."""
        strides = self._strides[view.input]
        axes = [axis for axis, size in enumerate(view.input.sizes) if size == count]
        if not axes or not strides or any(strides[axis] for axis in axes):
            return False
        if not symbolic.is_at_most(2, symbolic.substitute(count, self.values)):
            return False
        self.repeated |= dict.fromkeys((view.input, axis) for axis in axes)
        return True

    def _with_unit_blocks(self, size: Size) -> Size:
        """`size` in this call, if every block size were 1."""
        result: Size = symbolic.evaluate(size, lambda variable: self.values.get(variable.name, 1))
        return result

    def _describe_grid(self, view: Arranged) -> str:
        counts = view.layout.levels[0]
        blocks = {v.name: v for n in counts for v in _variables(n) if isinstance(v, BlockSize)}
        grid = tuple(map(self._with_unit_blocks, counts))
        return f"{grid}{' with block sizes of 1' * bool(blocks)}"

    def _merge_alike(self, first: Size, second: Size) -> None:
        """Sharing labels lets the passes see that two views need the same masks."""
        for one, other in (_renaming(first, second) or {}).items():
            if self.values[one] == self.values[other] and not {one, other} & self.constants:
                self._join(one, other)

    def _join(self, first: str, second: str) -> None:
        kept, dropped = sorted(map(self._root, (first, second)), key=list(self.labels).index)
        if kept != dropped:
            self._merged[dropped] = kept

    def _root(self, name: str) -> str:
        return self._root(self._merged[name]) if name in self._merged else name


def _is_jagged(size: Size) -> bool:
    return any(name.startswith(JAGGED) for name in symbolic.variables(size))


def check_bounds(variable: Variable, value: Any) -> None:
    if not isinstance(variable, Parameter) or isinstance(value, symbolic.Expr):
        return
    if not variable.low <= value <= variable.high:
        bounds = f"between {variable.low} and {variable.high}"
        raise Error(f"{variable} is {value}, but must lie {bounds}", remedy="widen its bounds")
    if variable.power_of_two and value.bit_count() != 1:
        raise Error(f"{variable} is {value}, but must be a power of two")


def _variables(size: Size) -> Iterator[Variable]:
    return (atom for atom in symbolic.atoms_in(size) if isinstance(atom, Variable))


def _renaming(first: Size, second: Size) -> dict[str, str] | None:
    """How to rename the sizes in `first` to get `second`, if the two have one form."""
    mine, theirs = (
        {v.name for v in _variables(n) if isinstance(v, Parameter)} for n in (first, second)
    )
    old, new = sorted(mine - theirs), sorted(theirs - mine)
    if len(old) != len(new):
        return None
    known = {variable.name: as_expression(variable) for variable in _variables(second)}
    names = dict(zip(old, new, strict=True))
    renamed = symbolic.substitute(first, {name: known[other] for name, other in names.items()})
    return names if renamed == second else None


def _long_axes(shape: Sequence[Size]) -> list[int]:
    return [axis for axis, size in enumerate(shape) if not _always_equal(size, 1)]


def _always_equal(first: Size, second: Size) -> bool:
    """Whether two sizes are equal whichever block sizes the tuner picks."""
    difference = first - second
    blocks = {v.name: v for v in _variables(difference) if isinstance(v, BlockSize)}
    return all(
        symbolic.substitute(difference, dict(zip(blocks, choice, strict=True))) == 0
        for choice in itertools.product(*map(_choices, blocks.values()))
    )


def _choices(block: BlockSize) -> Sequence[int]:
    sizes = range(block.low, block.high + 1)
    return [2**bit for bit in range(32) if 2**bit in sizes] if block.power_of_two else sizes
