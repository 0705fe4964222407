"""An expression and a body, as the source of a kernel on arrays that are not jagged."""

import ast
import copy
import itertools
import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tilewright.core import dtypes
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error
from tilewright.core.sources import Argument, ArraySpec, Binding, Trace, constant_key
from tilewright.core.tables import insert
from tilewright.frontend import bodies
from tilewright.frontend.notation import operands, plans
from tilewright.frontend.notation.operands import MAX_PIECES, Operand, Piece, Seen
from tilewright.frontend.notation.parameters import Matched, Parameters, number_dtype
from tilewright.frontend.notation.plans import Keyword, Plan, Round
from tilewright.frontend.notation.program import Program, left_out
from tilewright.frontend.notation.solving import Solution, size_of, solve
from tilewright.frontend.notation.syntax import (
    Axis,
    Expression,
    Group,
    Repeat,
    Sum,
    axes_of,
    nodes_of,
)
from tilewright.ir import tile
from tilewright.ir.context import mlir_context
from tilewright.ir.locations import set_title

MAX_TRACES = 256


@dataclass(frozen=True, eq=False)
class _Traced:
    trace: Trace
    declared: Sequence[tuple[str, str]]
    dtypes: Mapping[str, DType]


class DenseSource:
    """The type of a result follows from the body, so binding a call traces it."""

    program = Program
    is_differentiable = True
    merges_axes = False
    """See `solve`."""

    def __init__(
        self,
        expression: Expression,
        body: Callable[..., Any],
        name: str | None = None,
        derived: Collection[str] = (),
    ) -> None:
        """`derived` names parameters of the body that `keyword` fills, and no caller."""
        definition = bodies.definition_behind(body, "a kernel's body")
        self.expression, self.body = _without_unmeant_result(expression, definition.node), body
        self.name, self.place = name or definition.name, definition.span(definition.node)
        self.title: str | None = None
        """What a profiler shows, in place of the name that tuning results depend on."""
        self.check_expression()
        self.parameters = Parameters(self.name, body, self.expression, derived)
        self._traced: dict[Hashable, _Traced] = {}
        self._relatives: dict[Hashable, Self] = {}

    def check_expression(self) -> None:
        expression = self.expression
        if expression.outputs is None:
            remedy = "list the axes of the results after it"
            raise expression.error("a kernel's expression needs a '->'", remedy=remedy)
        check_brackets(expression)
        for output in expression.outputs:
            written = {axis.name for axis in axes_of(output)}
            for axis in _tiled_axes(expression):
                if axis.name not in written:
                    raise left_out(expression, axis)

    def bind(self, args: Sequence[Argument], kwargs: Mapping[str, Argument]) -> Binding:
        plan = self.plan(args, kwargs)
        return self.binding(plan, self.traced(plan, self.program))

    def traced(self, plan: Plan, kind: type[Program], *more: Hashable) -> _Traced:
        """`more` is what else that kind of program takes."""
        traced = self._traced.get((plan, *more))
        if traced is None or not all(each.holds() for each in traced.trace.dependencies):
            if len(self._traced) >= MAX_TRACES:
                self._traced.clear()
            program = kind(self.expression, self.body, self.place, plan, *more)
            traced = self._trace(program)
            if self.title:
                with mlir_context():
                    set_title(tile.only_kernel(traced.trace.module), self.title)
            self._traced[plan, *more] = traced
        return traced

    def binding(self, plan: Plan, traced: _Traced) -> Binding:
        passed = dict(plan.arguments)
        for output in plan.outputs:
            shape = tuple(size_of(node, plan.sizes) for node in output.term)
            passed.setdefault(output.name, Argument(ArraySpec(shape, traced.dtypes[output.name])))
        arguments = [
            Argument(plan.sizes[name]) if kind == "size" else passed[name]
            for kind, name in traced.declared
        ]
        results = tuple(traced.declared.index(("operand", o.name)) for o in plan.outputs)
        trace, returned = traced.trace, results if results[1:] else next(iter(results), None)
        return Binding(traced, lambda: trace, arguments, returned)

    def plan(self, args: Sequence[Argument], kwargs: Mapping[str, Argument]) -> Plan:
        call = self.parameters.match(args, kwargs)
        passed, count = self.operands_of(call), len(call.inputs)
        names = list(passed)
        values: list[Any] = [argument and argument.value for argument in passed.values()]
        shapes = {
            position: (f"'{name}'", getattr(value, "shape", ()))
            for position, (name, value) in enumerate(zip(names, values, strict=True))
            if self._is_present(name, value, is_input=name in call.inputs)
        }
        solution = self.solve(call, shapes)
        found = [self._operand(at, *pair, call, solution) for at, pair in enumerate(passed.items())]
        inputs, outputs = found[:count], found[count:]
        present = [operand for operand in found if operand.kind != "absent"]
        axes = {axis.name: axis for operand in present for axis in axes_of(operand.term)}
        rounds = self.rounds(inputs, outputs)
        iterated = {name for _, hidden in rounds for name in hidden}
        hidden = {name for o in present for piece in o.pieces for name in piece.hidden.values()}
        constants = {*self.constant_axes(call, solution), *(hidden - iterated)}
        sources = plans.size_sources(inputs, axes.values(), solution.sizes, constants)
        keywords = {name: self.keyword(name, a, solution) for name, a in call.keywords.items()}
        layouts = [
            (p, operands.leaf_strides(o.term, p, _strides(value, o, solution), solution.sizes))
            for o, value in zip(found, values, strict=True)
            if o.kind == "array"
            for p in o.pieces
        ]
        return Plan(
            tuple(inputs),
            tuple(outputs),
            tuple(sources.items()),
            tuple(keywords.items()),
            tuple(_round(*round, layouts, solution.sizes) for round in rounds),
            solution.sizes,
            {name: given for name, given in (passed | call.keywords).items() if given},
        )

    def hidden_axes(
        self, args: Sequence[Argument], kwargs: Mapping[str, Argument]
    ) -> dict[int, tuple[int, int]]:
        """By slot, the axes before and after an ellipsis whose rank the body cannot tell."""
        call, terms = self.parameters.match(args, kwargs), self.expression.terms
        repeats = [node for term in terms for node in nodes_of(term) if isinstance(node, Repeat)]
        places = [[at for at, node in enumerate(term) if node in repeats] for term in terms]
        axes = [node for repeat in repeats for node in repeat.items]
        names = {
            node.name if isinstance(node, Axis) and not node.is_bracketed else None for node in axes
        }
        is_plain = len(axes) == len(repeats) == sum(map(bool, places)) and len(names) == 1
        if not is_plain or names & {None, *call.keywords, *call.sizes}:
            return {}
        found = zip([*call.inputs.values(), *call.outputs], terms, places, strict=True)
        return {
            argument.slot: (at[0], len(term) - 1 - at[0])
            for argument, term, at in found
            if at and argument and argument.slot is not None
        }

    def inputs_at(
        self, slots: Collection[int], args: Sequence[Argument], kwargs: Mapping[str, Argument]
    ) -> tuple[int, ...] | None:
        """The positions of the inputs in these slots, unless one of them holds a keyword."""
        call = self.parameters.match(args, kwargs)
        if any(argument and argument.slot in slots for argument in call.keywords.values()):
            return None
        return tuple(n for n, argument in enumerate(call.inputs.values()) if argument.slot in slots)

    def with_leading_axis(self, inputs: tuple[int, ...]) -> Self:
        """These inputs and every result get an axis in front, which the body does not see."""
        if inputs not in self._relatives:
            names = (f"batch{n}" for n in itertools.count())
            name = next(name for name in names if not self.expression.named(name))
            axis, old = Axis(name, (0, 0), None, stem=name), self.expression
            own = tuple((axis, *term) if n in inputs else term for n, term in enumerate(old.inputs))
            outputs = tuple((axis, *term) for term in old.outputs or ())
            self._relative(inputs).expression = replace(old, inputs=own, outputs=outputs)
        return self._relatives[inputs]

    def _relative(self, key: Hashable) -> Self:
        relative = insert(self._relatives, key, copy.copy(self))
        relative._traced, relative._relatives = {}, {}
        return relative

    def operands_of(self, call: Matched) -> dict[str, Argument | None]:
        """The inputs and then the outputs, by name."""
        count = len(call.outputs)
        names = [*call.inputs, *(f"out{n}" if count > 1 else "out" for n in range(count))]
        if len(set(names) | call.keywords.keys()) < len(names) + len(call.keywords):
            raise Error(f"the parameters of {self.name} cannot be named as its results, out0 ...")
        return dict(zip(names, [*call.inputs.values(), *call.outputs], strict=True))

    def solve(self, call: Matched, shapes: Mapping[int, tuple[str, tuple[int, ...]]]) -> Solution:
        expression, sizes = self.present(call)
        return solve(expression, shapes, sizes, merge=self.merges_axes)

    def present(self, call: Matched) -> tuple[Expression, dict[str, Any]]:
        """The expression and the given sizes, in which an input that is `None` has no axes."""
        inputs = zip(self.expression.inputs, call.inputs.values(), strict=True)
        terms = tuple(() if argument.value is None else term for term, argument in inputs)
        expression = replace(self.expression, inputs=terms)
        sizes = {
            name: size
            for name, size in call.sizes.items()
            if expression.named(name) or not self.expression.named(name)
        }
        return expression, sizes

    def seen(self, position: int, piece: Piece, solution: Solution) -> tuple[Seen, ...]:
        """The axes that the body sees of one piece of the array at `position`."""
        written = self.expression.terms[position]
        return operands.seen_as_written(piece, written, solution.terms[position])

    def constant_axes(self, call: Matched, solution: Solution) -> Collection[str]:
        axes = (axis for term in solution.terms for axis in axes_of(term))
        return {axis.name for axis in axes if axis.written in self.parameters.constants}

    def rounds(
        self, inputs: Sequence[Operand], outputs: Sequence[Operand]
    ) -> list[tuple[list[tuple[int, int]], list[str]]]:
        """The stores and the hidden axes of each round. A round writes an array once."""
        if not outputs:
            names = [name for o in inputs for piece in o.pieces for name in piece.hidden.values()]
            return [([], list(dict.fromkeys(names)))]
        rounds: dict[Any, tuple[list[tuple[int, int]], list[str]]] = {}
        for position, output in enumerate(outputs):
            for number, piece in enumerate(output.pieces):
                tiled = [a for a in piece.axes if isinstance(a, Axis) and not a.is_bracketed]
                names = [axis.name for axis in tiled if axis.value != 1]
                if len(set(names)) < len(names):
                    repeated = [axis for axis in tiled if names.count(axis.name) > 1]
                    raise self.expression.error("a result cannot have an axis twice", *repeated)
                hidden = [name for name in piece.hidden.values() if name in names]
                stores, _ = rounds.setdefault((number, frozenset(names)), ([], hidden))
                stores.append((position, number))
        return list(rounds.values())

    def _trace(self, program: Program) -> _Traced:
        plan = program.plan
        trace = program.trace(self.name)
        found = {output.name: program.arrays[output.name].dtype for output in plan.outputs}
        return _Traced(trace, program.declared, found)

    def _is_present(self, name: str, value: object, *, is_input: bool) -> bool:
        is_number = isinstance(value, bool | np.bool_) or number_dtype(value) is not None
        if not (value is None or isinstance(value, ArraySpec) or (is_input and is_number)):
            remedy = "pass a NumPy array, a PyTorch tensor or any other DLPack or CUDA array"
            raise Error(f"'{name}' must be an array, not {type(value).__name__}", remedy=remedy)
        return value is not None

    def _operand(
        self, position: int, name: str, passed: Argument | None, call: Matched, solution: Solution
    ) -> Operand:
        term, value = solution.terms[position], passed and passed.value
        if name in call.inputs and value is None:
            return Operand(name, "absent", None, (), (Piece((), ()),))
        if len(pieces := operands.pieces_of(term)) > MAX_PIECES:
            message = f"concatenations can cut an array into at most {MAX_PIECES} parts"
            raise self.expression.error(message, *term)
        pieces = [replace(piece, seen=self.seen(position, piece, solution)) for piece in pieces]
        dtype = value.dtype if isinstance(value, ArraySpec) else None
        if name not in call.inputs:
            wanted = call.out_dtypes[position - len(call.inputs)]
            if dtype and wanted and dtype != wanted:
                raise Error(f"'{name}' has dtype {dtype}, but `out_dtype` is {wanted}")
            if math.prod(max(size, 1) for size in solution.shape(position)) >= 2**60:
                raise self.expression.error(f"'{name}' would have too many elements", *term)
            dtype = dtype or wanted
        elif dtype is None:
            return Operand(name, "number", number_dtype(value) or dtypes.bool_, (), tuple(pieces))
        is_divided = any(isinstance(node, Group) for node in nodes_of(term))
        is_empty = is_divided and 0 in solution.shape(position)
        return Operand(name, "array", dtype, term, tuple(pieces), is_empty)

    def keyword(self, name: str, argument: Argument | None, solution: Solution) -> Keyword:
        if argument is None:
            found = {a.name: a for t in solution.terms for a in axes_of(t) if a.written == name}
            is_one_axis = name in found and found[name].stem is None
            return Keyword(axes=None if is_one_axis else tuple(found))
        if isinstance(argument.value, ArraySpec):
            if not argument.value.shape and name not in self.parameters.constants:
                return Keyword(argument.value.dtype, is_array=True)
            remedy = "give it axes in the expression, and a place among the first parameters"
            raise Error(f"'{name}' cannot be an array", remedy=remedy)
        dtype = None if name in self.parameters.constants else number_dtype(argument.value)
        return Keyword(dtype, None if dtype else constant_key(argument.value))


def _without_unmeant_result(expression: Expression, body: ast.AST) -> Expression:
    """Nothing after the arrow stands for a scalar, unless the body has none to give."""
    if expression.outputs != ((),) or _returns(body):
        return expression
    # A lambda cannot help returning something.
    is_scalar = isinstance(body, ast.Lambda) and not _tiled_axes(expression)
    return expression if is_scalar else replace(expression, outputs=())


def _returns(node: ast.AST) -> bool:
    inner = (part for part in ast.iter_child_nodes(node) if not isinstance(part, ast.FunctionDef))
    return (isinstance(node, ast.Return) and node.value is not None) or any(map(_returns, inner))


def check_brackets(expression: Expression) -> None:
    first: dict[str, Axis] = {}
    for axis in (axis for term in expression.terms for axis in axes_of(term)):
        if first.setdefault(axis.name, axis).is_bracketed != axis.is_bracketed:
            message = f"axis {axis.written} is written both in and out of brackets"
            raise expression.error(message, *expression.named(axis.name))


def _tiled_axes(expression: Expression) -> list[Axis]:
    """Those that every result must have. A part of a concatenation need not reach them all."""
    nodes = [node for term in expression.terms for node in nodes_of(term)]
    parts = {axis.name for node in nodes if isinstance(node, Sum) for axis in axes_of([node])}
    inputs = {axis for term in expression.inputs for axis in axes_of(term)}
    return [
        axis
        for axis in nodes
        if isinstance(axis, Axis) and not axis.is_bracketed and axis.name not in parts
        if axis.value is None or (axis.value != 1 and axis in inputs)
    ]


def _strides(value: ArraySpec | None, operand: Operand, solution: Solution) -> Sequence[int]:
    if value is not None and value.strides is not None:
        return value.strides
    shape = [size_of(node, solution.sizes) for node in operand.term]
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _round(
    stores: Sequence[tuple[int, int]],
    hidden: Sequence[str],
    layouts: Sequence[tuple[Piece, Sequence[int]]],
    sizes: Mapping[str, int],
) -> Round:
    runs = plans.coalesce(hidden, layouts, sizes)
    rows = next((name for name in reversed(hidden) if sizes[name] >= plans.MIN_DOT_ROWS), None)
    return Round(tuple(stores), runs, rows, plans.hidden_multiple(runs, layouts, sizes))
