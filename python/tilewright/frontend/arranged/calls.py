"""One call of an arranged kernel, and its trace."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilewright import builder as build
from tilewright.builder import SizeMismatch, View
from tilewright.core import symbolic
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error, placed
from tilewright.core.geometry import Layout
from tilewright.core.sources import Argument, ArraySpec, Trace, constant_key
from tilewright.core.symbolic import Size
from tilewright.core.symbols import BlockSize, Symbol, as_expression
from tilewright.frontend import bodies
from tilewright.frontend.arranged.contraction import contracted_extents
from tilewright.frontend.arranged.effects import check_writes_one_of
from tilewright.frontend.arranged.parameters import Arranged, Input, Parameters
from tilewright.frontend.arranged.programs import Program
from tilewright.frontend.arranged.sizing import Sizing, check_bounds
from tilewright.frontend.arranged.tensor import Move, is_symbol


class Application:
    """A function, and the views that it is applied to."""

    def __init__(
        self, application: Callable[..., object], views: Sequence[object], name: str | None
    ) -> None:
        definition = bodies.definition_behind(application, "the application")
        self.name = definition.name if name is None else name
        self.application, self.place = application, definition.span(definition.node)
        self.tree = definition.node
        self.parameters = Parameters(self.name, application, views)


class Call(bodies.Conventions):
    """One call's view of the kernel: which arguments are arrays, scalars and constants."""

    assignments_store = True

    def __init__(
        self, source: Application, values: Mapping[Input, Any], keywords: Mapping[str, Any]
    ) -> None:
        self.source, self.keywords = source, keywords
        self.constants = {i: value for i, value in values.items() if i.tensor.constexpr}
        for input, value in self.constants.items():
            if isinstance(value, ArraySpec):
                raise Error(f"'{input.name}' is constexpr, so it cannot be an array")
        self.dtypes = {i: i.dtype_of(v) for i, v in values.items() if i not in self.constants}
        self.arrays = {i: value for i, value in values.items() if isinstance(value, ArraySpec)}
        self.sizing = Sizing(source.parameters, self.arrays, keywords)
        constants = constant_key(list(self.constants.values()))
        self.key = (*self.dtypes.values(), *self.arrays, constants, self.sizing.key)
        self.index_arguments: list[Argument] = []
        """The offsets and lengths of jagged arrays, which the kernel's function takes last."""
        self._equations: list[SizeMismatch] = []
        self._prints_or_asserts = False
        self._used = {variable.name for variable in source.parameters.variables}

    def trace(self) -> Trace:
        """Sizes that the body needs to be equal, and that are, become a condition of the trace."""
        while True:
            try:
                trace = bodies.trace(self.source.name, self._build, self, self.source.place)
                break
            except SizeMismatch as mismatch:
                self._equate(mismatch)
        if unknown := self.keywords.keys() - self._used:
            raise Error(f"{self.source.name} has no parameter or symbol '{min(unknown)}'")
        if not self._prints_or_asserts:
            source = self.source
            arrays = [view.name for view in source.parameters.views if view.input in self.arrays]
            check_writes_one_of(arrays, trace.module, source.tree, source.place)
        return trace

    def size(self, symbol: Symbol) -> Any:
        for variable in symbolic.atoms_in(symbol.size):
            if isinstance(variable, symbolic.Variable) and not isinstance(variable, BlockSize):
                if variable.name not in self.sizing.values:
                    remedy = f"pass it to the kernel, as {variable}=..."
                    raise Error(f"the symbol {variable} has no value", remedy=remedy)
                check_bounds(variable, self.sizing.values[variable.name])
                self._used.add(variable.name)
        return build.from_size(self._size(symbol.size))

    def check_dot(self, lhs: object, rhs: object) -> None:
        if not (isinstance(lhs, View) and isinstance(rhs, View)):
            return
        first, second = contracted_extents(lhs, rhs) or (0, 0)
        if first != second:
            sides = f"{first} of '{lhs.array.name}' and {second} of '{rhs.array.name}'"
            message = f"a dot runs along {sides}, which must be equal"
            self._expect_equal(first, second, message)
            are_equal = build.from_size(first) == build.from_size(second)
            build.require(are_equal, message, at_launch=True)

    def _size(self, size: Size) -> Size:
        return build.as_size(symbolic.substitute(size, self.sizing.replacements()))

    def _expect_equal(self, first: Size, second: Size, message: str) -> None:
        values = {size: self.sizing.value_of(size) for size in (first, second)}
        if values[first] != values[second]:
            known = [f"{size} is {n}" for size, n in values.items() if size != n]
            raise Error(f"{message}: {' and '.join(known)}" if known else message)

    def _equate(self, mismatch: SizeMismatch) -> None:
        sides = mismatch.lhs, mismatch.rhs
        try:
            self._expect_equal(*sides, mismatch.message)
        except Error as error:
            raise placed(error, mismatch.spans) from None
        if any((known.lhs, known.rhs) == sides for known in self._equations):
            raise mismatch
        if not self.sizing.merge(*sides):
            self._equations.append(mismatch)

    def _build(self, evaluator: bodies.Evaluator) -> None:
        sizes, leader = self.sizing.replacements(), self.sizing.leader
        inputs = self._declare_all(sizes)
        views = self._arrange_all(evaluator, inputs, sizes)
        with build.grid(views[leader].layout.levels[0] if leader else (), flat=True) as position:
            self._apply(evaluator, inputs, views, position)

    def _declare_all(self, sizes: dict[str, Size]) -> dict[Input, Any]:
        inputs = {input: self._declare(input, dtype, sizes) for input, dtype in self.dtypes.items()}
        # Anonymous block sizes are numbered in the order in which they were made.
        blocks = [v for v in self.source.parameters.variables if isinstance(v, BlockSize)]
        for block in sorted(blocks, key=lambda block: (len(block.name), block.name)):
            build.as_size(as_expression(block))
        return inputs

    def _arrange_all(
        self, evaluator: bodies.Evaluator, inputs: Mapping[Input, Any], sizes: dict[str, Size]
    ) -> dict[Arranged, View]:
        views = {v: _arrange(inputs[v.input], v.moves, sizes, evaluator) for v in self.sizing.views}
        for equation in self._equations:
            evaluator.place = equation.spans[0]
            build.equate(equation.lhs, equation.rhs, equation.message)
        evaluator.place = self.source.place
        for input, axis in self.sizing.repeated:
            message = f"the grids disagree, unless axis {axis} of '{input.name}' has stride 0"
            build.require(inputs[input].stride(axis) == 0, message, at_launch=True)
        return views

    def _apply(
        self,
        evaluator: bodies.Evaluator,
        inputs: dict[Input, Any],
        views: Mapping[Arranged, View],
        position: Sequence[Any],
    ) -> None:
        values, program = inputs | self.constants, Program(self.sizing, position)
        arguments = [
            program.tile(view, views[view]) if view in views else values[view.input]
            for view in self.source.parameters.views
        ]
        evaluator.dependencies.watch(tuple(self.constants.values()))
        if evaluator.call(self.source.application, arguments, {}) is not None:
            remedy = "assign the result to a parameter"
            raise Error("an application returns nothing", remedy=remedy, spans=[self.source.place])
        self._prints_or_asserts = evaluator.prints_or_asserts

    def _declare(self, input: Input, dtype: DType, sizes: dict[str, Size]) -> Any:
        if input not in self.arrays:
            return build.scalar(input.name, dtype, weak=True)
        shape = self._shape(input, sizes)
        labels = [size if isinstance(size, int) or is_symbol(size) else None for size in shape]
        return build.array(input.name, labels, dtype, input.tensor.other)

    def _shape(self, input: Input, sizes: dict[str, Size]) -> list[Size]:
        return [symbolic.substitute(size, sizes) for size in input.sizes]


def _arrange(
    view: View, moves: Sequence[Move], sizes: dict[str, Size], evaluator: bodies.Evaluator
) -> View:
    """What only the launch can check about a step is reported at its line of the arrangement."""
    for move in moves:
        evaluator.place = (*move.spans, evaluator.place)[0]
        step = move.substituted(sizes).step
        view = view.arranged(Layout((), ((step, move.level, ()),)))
    return view
