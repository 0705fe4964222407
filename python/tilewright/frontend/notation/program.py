"""A plan as IR: declare the arguments, and in each round load, run the body and store."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import tilewright.language as tl
from tilewright import builder as build
from tilewright.builder import Place, SizeMismatch, Value, View, shapes
from tilewright.builder.casts import coerce
from tilewright.builder.promotion import promote, promote_dtypes
from tilewright.builder.values import Sizes, define, type_of
from tilewright.core import dtypes, symbolic
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error, Span, placed
from tilewright.core.mlir import ir
from tilewright.core.sources import Trace
from tilewright.core.symbolic import Size
from tilewright.frontend import bodies
from tilewright.frontend.notation import accesses, tidying, views
from tilewright.frontend.notation.batching import Batch, Unbatchable, walk
from tilewright.frontend.notation.operands import Operand, Piece
from tilewright.frontend.notation.plans import MAX_RUNS, Plan, Round, Source
from tilewright.frontend.notation.solving import size_of
from tilewright.frontend.notation.syntax import Axis, Expression, axes_of
from tilewright.ir import tile
from tilewright.ir.attributes import get_attribute
from tilewright.ir.types import shape_of


class Frame(NamedTuple):
    """Where one program is along the hidden axes."""

    fixed: Mapping[str, Value]
    """Its position along those that are axes of its grid."""
    runs: Sequence[Sequence[str]]
    """The others, which are the leading axes of its tiles."""
    sizes: Sizes
    """Of each run."""
    multiple: int = 1
    """What divides the last of them, though it divides no one axis."""


class Program(bodies.Conventions):
    def __init__(
        self, expression: Expression, body: Callable[..., Any], place: Span, plan: Plan
    ) -> None:
        self.expression, self.body, self.place, self.plan = expression, body, place, plan
        self.operands = (*plan.inputs, *plan.outputs)
        self.axes = {axis.name: axis for o in self.operands for axis in axes_of(o.term)}
        self.most_runs = MAX_RUNS
        """How many runs may be axes of tiles. The rest become axes of the grid."""
        self.frame = Frame({}, (), ())
        self._equations: dict[tuple[Size, Size], str] = {}

    def trace(self, name: str) -> Trace:
        while True:
            try:
                return bodies.trace(name, self._build, self, self.place)
            except Unbatchable as refusal:
                self.most_runs = int(refusal.but_one and self.most_runs > 1)
            except SizeMismatch as mismatch:
                pair = mismatch.lhs, mismatch.rhs
                if not self._may_equate(*pair):
                    raise placed(self._unpaired(mismatch), mismatch.spans or [self.place]) from None
                self._equations[pair] = mismatch.message
            except Error as error:
                raise placed(error, [self.place]) from None

    def _may_equate(self, lhs: Size, rhs: Size) -> bool:
        return (lhs, rhs) not in self._equations and _seem_equal(lhs, rhs)

    def check_dot(self, lhs: Any, rhs: Any) -> None:
        if self.frame.runs and min(getattr(x, "ndim", 0) for x in (lhs, rhs)) > 1:
            raise Unbatchable  # Sooner than the batch would find out.

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        result = function(*args, **kwargs)
        is_cast = function is tl.cast or getattr(function, "__func__", None) is Value.to
        if isinstance(result, Value) and (is_cast or kwargs.get("out_dtype") is not None):
            self._casts.append(result := replace(result))
        return result

    def _build(self, evaluator: bodies.Evaluator) -> None:
        self.evaluator = evaluator
        self.declared: list[tuple[str, str]] = []
        """The kind (operand, keyword or size) and the name of each of the function's arguments."""
        self.arrays: dict[str, Any] = {}
        self.sizes: dict[str, Size] = {}
        self._labels: dict[str, Size] = {}
        self._casts: list[Value] = []
        self.declare()
        for (lhs, rhs), message in self._equations.items():
            build.equate(lhs, rhs, message)
        for round in self.plan.rounds:
            runs = self._runs(round, self.most_runs)
            grid = [name for run in round.runs for name in run if all(name not in r for r in runs)]
            with build.grid([self.sizes[name] for name in grid]) as position:
                fixed = dict(zip(grid, position, strict=True))
                self.frame = Frame(fixed, runs, tuple(map(self._label_run, runs)))
                if runs[-1:] == round.runs[-1:] and round.multiple > 1:
                    self.frame = self.frame._replace(multiple=round.multiple)
                block = self.run(round)
                writes = accesses.write_to_memory(block)
                self._check_writes(writes)
                accesses.read_from_memory(block, writes)
                accesses.pick_by_sums(block)
                tidying.remove_unused(block)
                self._check_reach(round, block)

    def declare(self) -> None:
        sources = dict(self.plan.sources)
        for name in self.axes:
            static = sources.get(name, Source()).static
            self.sizes[name] = static or symbolic.variable(name)
        for operand in self.plan.inputs:
            if operand.dtype is not None:
                self._declare_operand(operand, operand.dtype)
        self.keywords: dict[str, Any] = {}
        for name, keyword in self.plan.keywords:
            if keyword.dtype is not None:
                self.declared.append(("keyword", name))
                self.keywords[name] = (
                    build.array(name, [], keyword.dtype)
                    if keyword.is_array
                    else build.scalar(name, keyword.dtype, weak=True)
                )
            elif keyword.constant is not None:
                value = self.plan.arguments[name].value
                self.keywords[name] = self.evaluator.dependencies.watch(value)
            elif keyword.axes is not None:
                self.keywords[name] = tuple(build.from_size(self.sizes[a]) for a in keyword.axes)
            else:
                self.keywords[name] = build.from_size(self.sizes[name])
        for name, source in sources.items():
            self._declare_size(name, source)
        for operand in self.plan.inputs:
            self._check_sizes(operand)
        for piece in (piece for operand in self.operands for piece in operand.pieces):
            self.seen_sizes(piece)

    def run(self, round: Round) -> ir.Block:
        """Build one program, and give its block."""
        loaded = [[self.load(o, piece) for piece in o.pieces] for o in self.plan.inputs]
        keywords = {k: _number(v) if isinstance(v, View) else v for k, v in self.keywords.items()}
        batch = Batch(self.frame.sizes, suits_dots=self.frame.runs == self._runs(round, 1))
        parts = [[batch.hide(*piece) for piece in pieces] for pieces in loaded]
        arguments = [tuple(values) if len(values) > 1 else values[0] for values in parts]
        tiles = (part for pieces in parts for part in pieces if isinstance(part, Value))
        build.current().loaded_arguments = {part.handle for part in tiles if not part.is_weak}
        returned = self.evaluator.call(self.body, arguments, keywords)
        self._check_axes(batch.ops())
        self.finish(round, batch, returned)
        return batch.block

    def finish(self, round: Round, batch: Batch, returned: object) -> None:
        results = self._results(returned) if self.plan.outputs else []
        for output, values in zip(self.plan.outputs, results, strict=True):
            self.declare_output(output, values)
        places = [(self.plan.outputs[o], p, results[o][p]) for o, p in round.stores]
        fitted = [self.fit(value, output, output.pieces[p]) for output, p, value in places]
        for (output, p, _), value in zip(places, batch.finish(fitted), strict=True):
            self.store(output, output.pieces[p], value)

    def load(self, operand: Operand, piece: Piece) -> tuple[Any, Sequence[int]]:
        """What the body gets for a piece, and the runs that it has in front."""
        if operand.kind != "array":
            return self.arrays.get(operand.name), ()
        seen, frame = self.seen_sizes(piece), self.frame
        reach = {*frame.fixed, *(name for run in frame.runs for name in run)}
        for name in (n for n in piece.hidden.values() if n not in reach and self.sizes[n] != 1):
            assert operand.dtype is not None
            op = build.current().emit(
                tidying.OUT_OF_REACH, [type_of(operand.dtype, seen)], axis=name
            )
            return define(op.result, operand.dtype, seen), ()
        place, runs = self.place_of(operand, piece)
        return place.load(), runs

    def store(self, output: Operand, piece: Piece, value: Value) -> None:
        self.place_of(output, piece)[0].store(value)

    def array_of(self, operand: Operand) -> View:
        array: View = self.arrays[operand.name]
        return array

    def place_of(self, operand: Operand, piece: Piece) -> tuple[Place, list[int]]:
        """A piece with the runs that it has and then the body's axes, and which runs those are."""
        view = views.piece_view(self.array_of(operand), operand, piece, self.sizes)
        hidden, frame = piece.hidden, self.frame
        first = {name: at for at, name in reversed(hidden.items())}
        runs = [number for number, run in enumerate(frame.runs) if run[0] in first]
        groups: list[Sequence[int]] = [[first[name] for name in frame.runs[r]] for r in runs]
        groups += [axis.leaves for axis in piece.seen]
        sizes = [*(frame.sizes[run] for run in runs), *self.seen_sizes(piece)]
        names = [*(frame.runs[run][0] for run in runs), *(axis.name for axis in piece.seen)]
        labels, fixed = list(range(len(groups))), {}
        grouped = {leaf for group in groups for leaf in group}
        for position, leaf in enumerate(piece.axes):
            if position not in grouped and isinstance(leaf, Axis):
                if leaf.name in names:
                    groups.append([position])
                    labels.append(names.index(leaf.name))
                else:
                    fixed[position] = frame.fixed.get(leaf.name, 0)
        view = views.arrange(view, groups, [sizes[label] for label in labels], fixed)
        if frame.multiple > 1 and len(frame.runs) - 1 in runs:
            view = views.in_multiples(view, len(runs) - 1, frame.multiple)
        return views.diagonal(view, labels, sizes), runs

    def seen_sizes(self, piece: Piece) -> Sizes:
        def size(name: str, leaves: Sequence[int]) -> Size:
            product = symbolic.product(size_of(piece.axes[leaf], self.sizes) for leaf in leaves)
            return self._label(name, product) if name else product

        return tuple(size(*axis) for axis in piece.seen)

    def fit(self, value: Value, output: Operand, piece: Piece) -> Value:
        """A result with the axes of its output. Those of size 1 may come and go."""
        sizes, value = self.seen_sizes(piece), coerce(value, self.arrays[output.name].dtype)
        if [n for n in value.sizes if n != 1] == [n for n in sizes if n != 1]:
            return shapes.reshape(value, sizes)
        try:
            return shapes.broadcast_to(value, sizes)
        except Error:
            message = f"the body returns a tile of shape {list(value.sizes)} for {list(sizes)}"
            for pair in zip(
                *([n for n in s if n != 1] for s in (sizes, value.sizes)), strict=False
            ):
                if pair[0] != pair[1] and self._may_equate(*pair):
                    raise SizeMismatch(message, *pair) from None
            is_permuted = Counter(value.sizes) == Counter(sizes)
            remedy = "reorder its axes with tl.trans" if is_permuted else None
            raise self.expression.error(message, *piece.axes, remedy=remedy) from None

    def declare_output(self, output: Operand, values: Sequence[Value]) -> None:
        if output.name in self.arrays:
            return
        passed = [o.dtype for o in self.plan.inputs if o.kind == "array" and o.dtype]
        floats = [dtype for dtype in passed if dtype.is_float]

        def with_final_type(value: Value) -> Value:
            is_kept = not (floats and value.dtype.is_float) or any(c is value for c in self._casts)
            return value if is_kept else Value(reduce(promote_dtypes, floats))

        typed = [with_final_type(value) for value in values]
        self._declare_operand(output, output.dtype or promote(typed, is_tile=True)[0])
        self._check_sizes(output)

    def _results(self, returned: object) -> list[list[Value]]:
        """A value for each piece of each output."""

        def flattened(item: object) -> Iterator[object]:
            if isinstance(item, tuple | list):
                yield from (leaf for part in item for leaf in flattened(part))
            elif item is not None:
                yield item

        values = [build.as_value(leaf) for leaf in flattened(returned)]
        if len(values) != (wanted := sum(len(output.pieces) for output in self.plan.outputs)):
            message = f"the body returns {len(values)} results, but the expression has {wanted}"
            marked = (node for output in self.plan.outputs for node in output.term)
            raise self.expression.error(message, *marked, remedy="return a value for each")
        pending = iter(values)
        return [[next(pending) for _ in output.pieces] for output in self.plan.outputs]

    def _runs(self, round: Round, most: int) -> Sequence[Sequence[str]]:
        """The hidden axes that belong to tiles."""
        if most == 1 and round.rows:
            return ((round.rows,),)  # Not its whole run: TMA cannot follow a flattening.
        return round.runs[max(len(round.runs) - most, 0) :]

    def _declare_operand(self, operand: Operand, dtype: DType) -> None:
        self.declared.append(("operand", operand.name))
        if operand.kind == "number":
            self.arrays[operand.name] = build.scalar(operand.name, dtype, weak=True)
            return
        sizes = [size_of(node, self.sizes) for node in operand.term]
        labels = [
            size if isinstance(node, Axis) or isinstance(size, int) else None
            for node, size in zip(operand.term, sizes, strict=True)
        ]
        self.arrays[operand.name] = build.array(operand.name, labels, dtype)

    def _check_sizes(self, operand: Operand) -> None:
        """The front end has checked them, but a launch from exported C has no front end."""
        if isinstance(array := self.arrays.get(operand.name), View):
            for axis, (node, size) in enumerate(zip(operand.term, array.shape, strict=True)):
                wanted = size_of(node, self.sizes)
                message = f"axis {axis} of '{operand.name}' must have size {wanted}"
                build.require(build.from_size(wanted) == size, message, at_launch=True)
            if operand.is_empty:
                is_empty = build.from_size(symbolic.product(array.sizes)) == 0
                build.require(is_empty, f"'{operand.name}' must be empty", at_launch=True)

    def _declare_size(self, name: str, source: Source) -> None:
        if source.static:
            _define(name, source.static)
            return
        self.declared.append(("size", name))
        is_taken = any(name == operand.name for operand in self.operands)
        passed = build.scalar(f"{name}_size" if is_taken else name, dtypes.int64)
        passed, step = replace(passed, symbolic=None), source.multiple or 1
        # So that the passes know its bounds and what divides it.
        size = tl.minimum(tl.maximum(passed, source.multiple), source.limit)
        size = size // step * step if step > 1 else size
        message = f"{name} must be a multiple of {step} from {source.multiple} to {source.limit}"
        build.require(size == passed, message, at_launch=True)
        tracer = build.current()
        tracer.variables[name] = lambda: size.handle
        tracer.shape_variables.add(name)

    def _label(self, name: str, size: Size) -> Size:
        """`size` under a name, by which the body and `configure` know its axis."""
        if name in self.sizes or self._labels.setdefault(name, size) != size:
            return size
        _define(name, size)
        return size if isinstance(size, int) else symbolic.variable(name)

    def _label_run(self, run: Sequence[str]) -> Size:
        stems = list(dict.fromkeys(self.axes[name].written for name in run))
        last = [name for name, axis in self.axes.items() if axis.written == stems[-1]][-1]
        size = symbolic.product(self.sizes[name] for name in run)
        return self._label(" ".join(stems if last in run else run), size)

    def _check_axes(self, ops: Sequence[ir.OpView]) -> None:
        """Refuse what mixes the elements of an axis that is not in brackets."""
        pieces = [piece for operand in self.operands for piece in operand.pieces]
        hidden = {self.axes[name].written for piece in pieces for name in piece.hidden.values()}
        tiled = {name for name, axis in self.axes.items() if not axis.is_bracketed}
        for op in ops:
            faults = [
                (f"cannot {verb} axis {name}, which is not in brackets", name, f"write [{name}]")
                for verb, name in tidying.combined_axes(op)
                if name in tiled
            ]
            if isinstance(op, tile.IotaOp) and (name := shape_of(op.tile.type)[0]) in hidden:
                faults.append((f"the body does not see axis {name}", name, "drop its ellipsis"))
            for message, name, remedy in faults:
                error = self.expression.error(message, *self.expression.named(name), remedy=remedy)
                raise placed(error, tidying.spans_of(op))

    def _check_writes(self, writes: Sequence[ir.OpView]) -> None:
        if writes and len(self.plan.rounds) > 1:
            message = "the body runs once for each part of a result, so it cannot update an array"
            raise placed(Error(message, remedy="use two kernels"), tidying.spans_of(writes[0]))
        if not (writes or self.plan.outputs):
            for axis in (axis for axis in self.axes.values() if not axis.is_bracketed):
                raise left_out(self.expression, axis)
            raise Error("the body returns no result, and updates no argument")

    def _check_reach(self, round: Round, block: ir.Block) -> None:
        """Nothing that is left of a program may have a tiled axis that its stores lack."""
        if not self.plan.outputs:
            return
        stored = [self.plan.outputs[output].pieces[piece] for output, piece in round.stores]
        lacking = {name for name, axis in self.axes.items() if not axis.is_bracketed}
        lacking -= {axis.name for piece in stored for axis in axes_of(piece.axes)}
        lacking -= {name for run in round.runs for name in run}
        for op in walk(block.operations):
            names = [name for result in op.results for name in shape_of(result.type)]
            missing = [get_attribute(op, "axis")] if op.name == tidying.OUT_OF_REACH else []
            for name in (*missing, *lacking.intersection(names)):
                raise left_out(self.expression, self.axes[name])

    def _unpaired(self, mismatch: SizeMismatch) -> Error:
        names = sorted(symbolic.variables(mismatch.lhs) | symbolic.variables(mismatch.rhs))
        message = f"{mismatch.message}: that pairs axis {mismatch.lhs} with {mismatch.rhs}"
        remedy = "line the axes up with `x[:, None]`, keep_dims or tl.trans, or give them one name"
        if len(names) == 1 and 1 in (_for_long_axes(mismatch.lhs), _for_long_axes(mismatch.rhs)):
            message = f"a slice of axis {names[0]} does not broadcast, since it may be empty"
            remedy = "index instead, as in `x[:, -1][:, None]`"
        return self.expression.error(message, *self.expression.named(*names), remedy=remedy)


def _number(array: View) -> Value:
    """Its one element, which promotes as a Python number does."""
    value = array.load()
    return replace(value.to(promote([replace(value, is_weak=True)])[0]), is_weak=True)


def left_out(expression: Expression, axis: Axis) -> Error:
    message = f"axis {axis.written} is not in brackets, so a result cannot leave it out"
    remedy = f"add it to the result, or to reduce it, write [{axis.written}]"
    return expression.error(message, *expression.named(axis.written), remedy=remedy)


def _seem_equal(lhs: Size, rhs: Size) -> bool:
    """Whether two sizes agree on long, unrelated axes. Each launch checks that they do.

    So do the lengths of `x[1:]` and `x[:-1]`, of `x[::2]` and `x[1::2]`, and of `x[:k]` and `k`.
    """
    names = sorted(symbolic.variables(lhs) | symbolic.variables(rhs))
    written: dict[str, Size] = {name: int(name) for name in names if name.isdecimal()}
    free = [name for name in names if name not in written]
    for order, parity in itertools.product((free, free[::-1]), (0, 1)):
        sizes = {name: (1009 + 7919 * n * n) * 2**10 + parity for n, name in enumerate(order)}
        if symbolic.substitute(lhs - rhs, sizes | written) == 0:
            return True
    return False


def _for_long_axes(size: Size) -> Size:
    return symbolic.substitute(size, dict.fromkeys(symbolic.variables(size), 1000))


def _define(name: str, size: Size) -> None:
    tracer = build.current()
    tracer.variables.setdefault(name, partial(build.emit_size, size))
    tracer.shape_variables.add(name)
    if isinstance(size, int):
        tracer.aliases[symbolic.variable(name)] = size
