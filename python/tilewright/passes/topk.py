"""`tile-lower-topk`: a top-k becomes rounds of a small sorting network.

The source is dealt into a few times k columns. In each round, every column offers the greatest
element that it has not offered yet, and the offers are sorted and merged into the best so far. That
ends when no offer would get in, after two or three rounds unless one column holds many winners.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from tilewright.core.mlir import func, ir, scf
from tilewright.ir import building, rewriting, tile
from tilewright.ir.attributes import get_attribute
from tilewright.ir.building import apply, arithmetic, broadcast, compare, filled, select
from tilewright.ir.declare import create
from tilewright.ir.types import dtype_of, integer, shape_of, tile_type, with_element, with_shape
from tilewright.passes.base import Pass, expect_masked

Keys: TypeAlias = list[ir.Value]
"""Tiles of signed integers. The first decides which element is greater, and the second at a tie."""

VECTOR = 4
"""Neighbours that go to one column, since one thread loads them."""


class LowerTopK(Pass, name="tile-lower-topk"):
    """Turn each top-k into maxima of columns, and a bitonic network that sorts only those."""

    def _has_work(self, module: ir.Operation) -> bool:
        return bool(ir.get_ops_of_type(module, tile.TopKOp))

    def run_on_kernel(self, kernel: func.FuncOp) -> None:
        expect_masked(kernel, "tile-lower-topk needs tiles whose sizes are powers of two")
        for op in rewriting.walk(kernel, tile.TopKOp):
            with rewriting.before(op):
                join = _merge if get_attribute(op, "sorted", False) else _top
                best = join(_keys(op, *op.inits), _keys(op, op.source, op.positions))
                rewriting.replace(op, _from_keys(op, best))
            op.erase()


def _top(best: Keys, source: Keys) -> Keys:
    *rows, count = shape_of(best[0].type)
    axis = len(rows)
    elements = math.prod(shape_of(source[0].type)[axis:])
    columns = min(max(4 * count, 32), elements)
    if columns == elements:
        return _merge(best, _sort([_reshape(key, [*rows, columns]) for key in source], 2))
    vector = min(VECTOR, elements // columns)
    dealt = [_reshape(v, [*rows, elements // columns // vector, columns, vector]) for v in source]

    def offers_of(keys: Keys) -> Keys:
        return _greatest(_greatest(keys, axis + 2), axis)

    def would_change(state: Keys) -> ir.Value:
        best, offers = state[: len(source)], state[len(source) :]
        is_last = compare("eq", places := _places(best[0]), filled(places, count - 1))
        last = _greatest(_only(is_last, best), axis)
        gets_in = _is_greater(offers, [broadcast(key, offers[0], range(axis)) for key in last])
        for _ in range(axis + 1):
            gets_in = building.reduce("ori", gets_in, 0)
        return gets_in

    def take(state: Keys) -> Keys:
        best, offers = state[: len(source)], state[len(source) :]
        limits = [broadcast(key, dealt[0], [*range(axis), axis + 1]) for key in offers]
        return _merge(best, _sort(offers, 2)) + offers_of(_only(_is_greater(limits, dealt), dealt))

    return _while(would_change, take, best + offers_of(dealt))[: len(source)]


def _merge(best: Keys, offers: Keys) -> Keys:
    """Both are in order. The maxima of a falling and a rising run are the winners, and bitonic."""
    count, columns = (shape_of(keys[0].type)[-1] for keys in (best, offers))
    places = arithmetic("xori", _places(best[0]), count - 1)
    rising = _gather(offers, arithmetic("andi", places, columns - 1))
    if columns < count:
        rising = _only(compare("slt", places, filled(places, columns)), rising)
    return _sort(_choose(_is_greater(rising, best), rising, best), max(count, 2))


def _sort(keys: Keys, run: int) -> Keys:
    """Into falling order along the last axis, whose runs of this length are bitonic."""
    places, size = _places(keys[0]), shape_of(keys[0].type)[-1]

    def exchange(state: Keys) -> Keys:
        run, distance, *own = state
        theirs = _gather(own, arithmetic("xori", places, distance))
        sides = (arithmetic("andi", places, bit) for bit in (run, distance))
        wants_greater = compare("eq", *(compare("eq", side, filled(side, 0)) for side in sides))
        own = _choose(compare("eq", _is_greater(theirs, own), wants_greater), theirs, own)
        ends_run = compare("eq", distance, filled(distance, 1))
        halved, doubled = arithmetic("shrsi", distance, 1), arithmetic("shli", run, 1)
        return [select(ends_run, doubled, run), select(ends_run, run, halved), *own]

    start = [filled(integer(32), run), filled(integer(32), run // 2), *keys]
    return _while(lambda state: compare("sle", state[0], filled(state[0], size)), exchange, start)[
        2:
    ]


def _keys(op: tile.TopKOp, values: ir.Value, positions: ir.Value) -> Keys:
    if (dtype := dtype_of(values.type)).is_float:
        bits = _convert("bitcast", values, integer(dtype.bits))
        values = select(compare("uno", values, values), filled(bits, ~_lowest(bits)), _mirror(bits))
    earliness = apply("arith.subi", filled(positions, op.vacancy[1]), positions)
    if dtype.bits == 64:
        return [values, earliness]
    high = arithmetic("shli", _convert("extsi", values, integer(64)), 32)
    return [arithmetic("ori", high, _convert("extui", earliness, integer(64)))]


def _from_keys(op: tile.TopKOp, keys: Keys) -> list[ir.Value]:
    if len(keys) == 1:
        halves = arithmetic("shrsi", keys[0], 32), keys[0]
        keys = [_convert("trunci", half, integer(32)) for half in halves]
    values, earliness = keys
    if dtype_of(op.values.type).is_float:
        values = rewriting.emit("arith.bitcast", op.values.type, _mirror(values))
    return [values, apply("arith.subi", filled(earliness, op.vacancy[1]), earliness)]


def _mirror(bits: ir.Value) -> ir.Value:
    """Reverse the order of the negative floats, which as integers run the wrong way."""
    signs = arithmetic("shrsi", bits, dtype_of(bits.type).bits - 1)
    return arithmetic("xori", bits, arithmetic("andi", signs, ~_lowest(bits)))


def _is_greater(lhs: Keys, rhs: Keys) -> ir.Value:
    wins = compare("sgt", lhs[0], rhs[0])
    if len(lhs) == 1:
        return wins
    return select(compare("eq", lhs[0], rhs[0]), _is_greater(lhs[1:], rhs[1:]), wins)


def _greatest(keys: Keys, axis: int) -> Keys:
    first = building.reduce("maxsi", keys[0], axis)
    if len(keys) == 1:
        return [first]
    kept = [other for other in range(len(shape_of(keys[0].type))) if other != axis]
    ties = compare("eq", keys[0], broadcast(first, keys[0], kept))
    return [first, *_greatest(_only(ties, keys[1:]), axis)]


def _choose(condition: ir.Value, if_true: Keys, if_false: Keys) -> Keys:
    return [select(condition, *pair) for pair in zip(if_true, if_false, strict=True)]


def _only(condition: ir.Value, keys: Keys) -> Keys:
    return _choose(condition, keys, [filled(key, _lowest(key)) for key in keys])


def _lowest(key: ir.Value) -> int:
    return -1 << dtype_of(key.type).bits - 1


def _places(like: ir.Value) -> ir.Value:
    *rows, size = shape_of(like.type)
    return broadcast(
        create(tile.IotaOp, [tile_type([size], integer(32))]).result, like, [len(rows)]
    )


def _gather(keys: Keys, places: ir.Value) -> Keys:
    shape = shape_of(places.type)
    types = (with_shape(key.type, shape) for key in keys)
    pairs = zip(types, keys, strict=True)
    return [
        create(tile.GatherOp, [t], [key, places], axis=len(shape) - 1).result for t, key in pairs
    ]


def _reshape(value: ir.Value, shape: Sequence[int]) -> ir.Value:
    return create(tile.ReshapeOp, [with_shape(value.type, shape)], [value]).result


def _convert(name: str, value: ir.Value, element: ir.Type) -> ir.Value:
    return rewriting.emit(f"arith.{name}", with_element(value.type, element), value)


def _while(test: Callable[[Keys], ir.Value], step: Callable[[Keys], Keys], start: Keys) -> Keys:
    loop = scf.WhileOp(types := [value.type for value in start], start)
    head, body = (region.blocks.append(*types) for region in loop.regions)
    with ir.InsertionPoint(head):
        scf.ConditionOp(test(list(head.arguments)), list(head.arguments))
    with ir.InsertionPoint(body):
        scf.YieldOp(step(list(body.arguments)))
    return list(loop.results)
