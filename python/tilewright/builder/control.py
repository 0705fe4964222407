"""Grids, loops and branches."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from tilewright.builder.casts import coerce
from tilewright.builder.checks import require, truth
from tilewright.builder.joining import (
    JoinError,
    Slot,
    carried,
    is_settled,
    join,
    leaves,
    pack,
    types_of,
    unpack,
    with_leaves,
)
from tilewright.builder.operators import with_out_of_bounds_of
from tilewright.builder.shapes import broadcast_to
from tilewright.builder.sizes import as_size, emit_size, from_size, name_scalar
from tilewright.builder.tracing import Pace, Scope, array_rules, current
from tilewright.builder.values import Value, apply, as_value, define, is_runtime
from tilewright.core import dtypes, symbolic
from tilewright.core.errors import Error
from tilewright.core.mlir import ir
from tilewright.core.symbolic import Size, interval
from tilewright.ir.types import integer

State = TypeVar("State")


@dataclass(frozen=True, eq=False)
class Range:
    """The bounds of a loop, which may be run-time values."""

    start: Any
    stop: Any
    step: Any
    unrolled: bool = False

    def __iter__(self) -> Iterator[int]:
        if as_size(self.step) == 0:
            raise Error("the step of a loop must not be zero")
        return iter(range(self.start, self.stop, self.step))

    def __bool__(self) -> bool:
        return any(True for _ in self)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Range) and all(map(_is_same_bound, self._bounds, other._bounds)):
            return True
        return self._known() == other if isinstance(other, range | Range) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._known())

    @property
    def _bounds(self) -> tuple[Any, Any, Any]:
        return self.start, self.stop, self.step

    def _known(self) -> range:
        if any(map(is_runtime, self._bounds)):
            raise Error("a run-time range cannot be compared", remedy="compare its bounds")
        return range(*self._bounds)


def _is_same_bound(first: object, second: object) -> bool:
    return first is second if is_runtime(first) or is_runtime(second) else first == second


@contextmanager
def grid(counts: Sequence[object], *, flat: bool = False) -> Iterator[tuple[Value, ...]]:
    """Run the block once for each position. With `flat`, `program_id` sees one row-major axis."""
    tracer, sizes = current(), [*map(as_size, counts)]
    if len(tracer.scopes) > 1:
        raise Error(f"a grid cannot be inside a {tracer.scope.kind}")
    handles = [*map(emit_size, sizes)]
    if not all(map(tracer.hoist, handles)):
        raise Error("the size of a grid must follow from shapes and integer arguments alone")
    for size in sizes:
        require(from_size(size) >= 0, f"a grid cannot have size {size}")
    block = _block(tracer.emit("tile.grid", [], handles, regions=1), 0, [integer(64)] * len(sizes))
    with tracer.inside(block, Scope("grid")):
        position = [_counter(*pair) for pair in zip(block.arguments, sizes, strict=True)]
        ids, totals = position, sizes
        if flat:
            number = sum(at * symbolic.product(sizes[a + 1 :]) for a, at in enumerate(position))
            ids, totals = [number], [symbolic.product(sizes)]
        tracer.program = [*map(_value, ids)], [*map(_value, totals)]
        try:
            yield tuple(map(_value, position))
        finally:
            tracer.program = (), ()


def for_loop(
    start: object, stop: object, step: object, body: Callable[[Value, State], State], state: State
) -> State:
    """Python's `for i in range(start, stop, step): state = body(i, state)`."""
    first, last, stride = map(as_size, (start, stop, step))
    if not symbolic.is_at_most(1, stride):
        require(_value(stride) != 0, "the step of a loop must not be zero")
        iterations = -((_value(first) - _value(last)) // _value(stride))
        origin, pace = _value(first), _value(stride)
        return for_loop(
            0, iterations, 1, lambda iteration, state: body(origin + iteration * pace, state), state
        )
    tracer, bounds = current(), [*map(emit_size, (first, last, stride))]

    def attempt(template: Any) -> tuple[ir.OpView, ir.Block, Scope, Any]:
        types = types_of(template)
        loop = tracer.emit("scf.for", types, [*bounds, *pack(template, state)], regions=1)
        block, scope = _block(loop, 0, [integer(64), *types]), Scope("loop")
        with tracer.inside(block, scope):
            counter = _value(_counter(block.arguments[0], last, first))
            return loop, block, scope, body(counter, unpack(template, block.arguments[1:]))

    return _settle(attempt, state)


def while_loop(
    condition: Callable[[State], object], body: Callable[[State], State], state: State
) -> State:
    """Python's `while condition(state): state = body(state)`."""
    tracer = current()

    def attempt(template: Any) -> tuple[ir.OpView, ir.Block, Scope, Any]:
        types = types_of(template)
        loop = tracer.emit("scf.while", types, pack(template, state), regions=2)
        head, block, scope = _block(loop, 0, types), _block(loop, 1, types), Scope("loop")
        with tracer.inside(head, Scope("loop")):
            goes_on = as_value(truth(condition(unpack(template, head.arguments))))
            tracer.emit("scf.condition", [], [goes_on.handle, *head.arguments])
        with tracer.inside(block, scope):
            return loop, block, scope, body(unpack(template, block.arguments))

    return _settle(attempt, state)


def _settle(
    attempt: Callable[[Any], tuple[ir.OpView, ir.Block, Scope, Any]], initial: State
) -> State:
    """Build a loop again until what an iteration gives fits what it takes. Types only widen."""
    if array_rules():
        remedy = "do it in a kernel; to sort, use ein.sort or ein.argsort"
        raise Error("this needs a loop, which cannot be fused", remedy=remedy)
    tracer, template = current(), carried(initial)
    while True:
        loop, block, scope, result = attempt(template)
        with tracer.inside(block, scope):
            joined = join(template, result)
            if is_settled(template, joined):
                tracer.emit("scf.yield", [], pack(template, result))
                break
        loop.erase()
        template = joined
    final: State = unpack(joined, loop.results)
    return final


def branch(condition: object, then: Callable[[], State], otherwise: Callable[[], State]) -> State:
    """Python's `then() if condition else otherwise()`."""
    if isinstance(test := truth(condition), bool):
        return then() if test else otherwise()
    # The types of the results are known only after both sides, so those start in a draft.
    tracer = current()
    draft = tracer.emit("scf.if", [], [test.handle], regions=2)
    sides = [(_block(draft, side, []), Scope("branch")) for side in range(2)]
    results = []
    for side, function in zip(sides, (then, otherwise), strict=True):
        with tracer.inside(*side):
            results.append(function())
    template = join(results[0], results[1])
    for side, result in zip(sides, results, strict=True):
        with tracer.inside(*side):
            tracer.emit("scf.yield", [], pack(template, result))
    op = tracer.emit("scf.if", types_of(template), [test.handle], regions=2)
    for (block, _), region in zip(sides, op.regions, strict=True):
        block.append_to(region)
    draft.erase()
    final: State = unpack(template, op.results)
    return final


class Unrolled:
    """One variable of an unrolled loop. Its bounds are treated as in a run-time loop."""

    def __init__(self, initial: Any) -> None:
        self._value = initial
        self._iterations: Value | None = None
        """Out of bounds where the variable has been so in every iteration."""

    def advance(self, new: Any) -> Any:
        """The variable at the start of the next iteration, given its value after this one."""
        if new is not self._value:
            self._value, self._iterations = _merge(new, self._value), _merge(new, self._iterations)
        return self._value

    def result(self) -> Any:
        iterations = self._iterations
        if (
            not isinstance(iterations, Value)
            or not iterations.partial_sizes
            or iterations is self._value
        ):
            return self._value
        return with_out_of_bounds_of(self._value, iterations)


def unroll(iterations: Range, body: Callable[[Any, State], State], state: State) -> State:
    """`for_loop` over constant bounds, with the body repeated for each iteration."""
    variables = [*map(Unrolled, leaves(state))]
    tracer, steps = current(), iter(iterations)
    pace = Pace(
        -((int(iterations.start) - int(iterations.stop)) // int(iterations.step)), tracer.op_count
    )
    for iteration in steps:
        state = body(iteration, state)
        tracer.expect_ops(pace.ahead(tracer.op_count))
        if len(values := list(leaves(state))) != len(variables):
            raise JoinError(f"an iteration takes {len(variables)} values, but gives {len(values)}")
        state = with_leaves(state, map(Unrolled.advance, variables, values))
    final: State = with_leaves(state, map(Unrolled.result, variables))
    return final


def _merge(new: Any, previous: object) -> Any:
    old = Slot.of(previous)
    if (
        not isinstance(new, Value)
        or not new.partial_sizes
        or old is None
        or len(old.sizes) > new.ndim
    ):
        return new
    if any(a not in (1, b) for a, b in zip(old.sizes[::-1], new.sizes[::-1], strict=False)):
        return new
    kept = broadcast_to(coerce(previous, new.dtype), new.sizes)
    merged = apply("tile.merge", [new, kept])
    return replace(
        merged, partial_sizes=new.partial_sizes & kept.partial_sizes, is_weak=new.is_weak
    )


def _block(op: ir.OpView, region: int, types: Sequence[ir.Type]) -> ir.Block:
    return op.regions[region].blocks.append(*types, arg_locs=[op.location] * len(types))


def _counter(handle: ir.Value, stop: Size, start: Size = 0) -> Size:
    low = max(interval(start)[0], symbolic.INT64[0])
    high = min(max(interval(stop)[1] - 1, low + 1), symbolic.INT64[1])
    return name_scalar(define(handle, dtypes.int64), (low, high))


def _value(size: Size) -> Value:
    return as_value(from_size(size))
