"""Going back through a scan or a reduction that has a combiner of its own.

With `y[t] = f(y[t - 1], x[t])`, the cotangents of the states follow a linear recurrence that runs
the other way, and so are a scan too. No tile is shifted, so both stream at any length.
"""

import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import product
from typing import TypeAlias

from tilewright.core.mlir import ir
from tilewright.ir import building, derivatives, rewriting, tile
from tilewright.ir.attributes import get_attribute
from tilewright.ir.interface import rules
from tilewright.ir.terms import Term, scan_with, values_of
from tilewright.ir.types import wide_element

Vector: TypeAlias = dict[int, Term]
Matrix: TypeAlias = dict[tuple[int, int], Term]
"""Both leave out the entries that are sure to be 0."""


def vjp(op: tile.CustomCombinerOp, cotangents: Sequence[ir.Value | None]) -> list[ir.Value | None]:
    if op.stream() is None:
        raise derivatives.no_derivative(op, "a combiner that has a loop or a branch")
    axis, reverse = op.axis.value, bool(get_attribute(op, "reverse", False))
    inputs = [*map(Term, op.operands)]
    floats = [at for at, x in enumerate(inputs) if x.is_float]
    given = {at: Term(dy) for at, dy in enumerate(cotangents) if dy is not None}
    if isinstance(op, tile.ReduceWithOp):  # It is the last element of the scan.
        places = inputs[0].positions(axis)
        last = inputs[0].is_data().where(places, -1).reduce("maxsi", axis)
        extent = places.shape[axis]
        is_last = places == last.repeat(axis, extent)
        given = {at: is_last.where(dy.repeat(axis, extent), 0) for at, dy in given.items()}
    has_earlier, *earlier = _exclusive(op, inputs, axis, reverse)
    slopes = {at: _slopes(op.body, earlier, inputs, at) for at in floats}
    count = len(inputs)
    to_state = {(i, j): slopes[j][i] for i, j in product(floats, floats) if i in slopes[j]}
    to_input = {
        (i, j): slopes[j][count + i] for i, j in product(floats, floats) if count + i in slopes[j]
    }
    states = _recurrence(to_state, given, axis, not reverse)
    found = _times(to_input, states)
    zero = {at: Term(building.filled(_widened(inputs[at]).value, 0)) for at in floats}
    return [
        has_earlier.where(found.get(at, zero[at]), states.get(at, zero[at])).value
        if at in floats
        else None
        for at in range(count)
    ]


def _exclusive(
    op: tile.CustomCombinerOp, inputs: list[Term], axis: int, reverse: bool
) -> list[Term]:
    """Whether anything comes before each element, and what that combines to."""
    count, never = len(inputs), Term(building.filled((inputs[0] == inputs[0]).value, 0))

    def combined(left: Sequence[Term], right: Sequence[Term]) -> list[Term]:
        return [*map(Term, building.inline(op.body, values_of([*left, *right]))[1])]

    def join(left: list[Term], right: list[Term]) -> list[Term]:
        whole, has_earlier = left[:count], right[count]
        pairs = zip(combined(whole, right[count + 1 :]), whole, strict=True)
        earlier = [has_earlier.where(*pair) for pair in pairs]
        return [*combined(whole, right[:count]), has_earlier.like(1), *earlier]

    return scan_with([*inputs, never, *inputs], join, axis, reverse)[count:]


def _slopes(body: ir.Region, left: Sequence[Term], right: Sequence[Term], result: int) -> Vector:
    """Of one result of the combiner, by the position of each argument that it depends on."""
    # An operand that comes twice has two slopes, so each starts as a value of its own.
    arguments = [building.apply(derivatives.PLACEHOLDER, x.value) for x in (*left, *right)]
    results = building.combine(body, arguments[: len(left)], arguments[len(left) :])
    totals, op = {results[result]: _widened(Term(results[result])).like(1)}, arguments[-1].owner
    ops = []
    while op := rewriting.next_op(op):
        ops.append(op)
    for op in reversed(ops):
        if rules(op).is_elementwise and any(y in totals for y in op.results):
            found = derivatives.vjp(op, values_of([totals.get(y) for y in op.results]))
            for x, dx in zip(op.operands, found, strict=True):
                if dx is not None:
                    totals[x] = totals[x] + Term(dx) if x in totals else Term(dx)
    return {at: totals[x] for at, x in enumerate(arguments) if x in totals}


def _recurrence(slopes: Matrix, given: Vector, axis: int, reverse: bool) -> Vector:
    """The solution of `x[t] = given[t] + slopes[t - 1] @ x[t - 1]`, with `t` in the scan's order.

    A run is known by its last slopes, and by the affine map from what enters it to its last `x`.
    """
    like, reached = next(iter(given.values())), set(given)
    while fresh := {i for i, j in slopes if j in reached} - reached:
        reached |= fresh
    slopes = {(i, j): x.to(like) for (i, j), x in slopes.items() if j in reached}
    gains = {(i, i): like.like(1) for i in sorted(reached)}
    while more := [
        (i, k) for i, j in slopes for (at, k) in gains if at == j and (i, k) not in gains
    ]:
        gains |= dict.fromkeys(more, like.like(0))
    offsets = {i: given[i].to(like) if i in given else like.like(0) for i in sorted(reached)}

    def parts(values: Iterable[Term]) -> tuple[Matrix, Matrix, Vector]:
        each = iter(values)
        return tuple({key: next(each) for key in own} for own in (slopes, gains, offsets))  # type: ignore[return-value]

    def join(left: list[Term], right: list[Term]) -> list[Term]:
        (slope, gain, offset), (last, later_gain, later_offset) = parts(left), parts(right)
        across = _product(later_gain, slope)
        total_gain, entering, zero = _product(across, gain), _times(across, offset), left[0].like(0)
        return [
            *last.values(),
            *(total_gain.get(key, zero) for key in gains),
            *(x + entering[i] if i in entering else x for i, x in later_offset.items()),
        ]

    values = [*slopes.values(), *gains.values(), *offsets.values()]
    return parts(scan_with(values, join, axis, reverse))[2]


def _product(left: Matrix, right: Matrix) -> Matrix:
    found: Matrix = {}
    for ((i, j), x), ((at, k), y) in product(left.items(), right.items()):
        if j == at:
            found[i, k] = found[i, k] + x * y if (i, k) in found else x * y
    return found


def _times(matrix: Matrix, vector: Vector) -> Vector:
    terms = {
        i: [
            x.to(vector[j]) * vector[j]
            for (row, j), x in matrix.items()
            if row == i and j in vector
        ]
        for i, _ in matrix
    }
    return {i: reduce(operator.add, own) for i, own in terms.items() if own}


def _widened(x: Term) -> Term:
    return x.to(wide_element(x.value.type))
