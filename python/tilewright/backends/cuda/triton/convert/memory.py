"""Loads, stores and atomics."""

from collections.abc import Callable
from typing import Any

from tilewright.backends.cuda.triton.convert.combiners import reduce
from tilewright.backends.cuda.triton.convert.lowering import Lowering, rule
from tilewright.backends.cuda.triton.convert.ops import (
    apply,
    bitcast,
    bits_of,
    broadcast,
    build,
    cast,
    compare,
    is_nan,
    select,
    width_of,
)
from tilewright.backends.cuda.triton.convert.parameters import stored_type
from tilewright.core.mlir import ir, scf
from tilewright.ir import tile, tt
from tilewright.ir.attributes import get_attribute
from tilewright.ir.constants import constant, constant_value
from tilewright.ir.declare import create
from tilewright.ir.rewriting import is_used
from tilewright.ir.types import dtype_of, element_of, integer, shape_of, with_element

_RMW_KINDS = {
    ("add", "float"): "fadd",
    ("max", "uint"): "umax",
    ("min", "uint"): "umin",
    **{("xchg", kind): "exch" for kind in ("int", "uint", "float")},
}
"""Where Triton's name for an atomic is not ours."""


def _to_memory(value: ir.Value) -> ir.Value:
    return cast("arith.extui", value, stored_type(dtype_of(value.type)))


def _from_memory(value: ir.Value, type: ir.Type) -> ir.Value:
    return value if value.type == type else compare("ne", value, 0)


def _pointers(base: ir.Value, offsets: ir.Value) -> ir.Value:
    spread = broadcast(base, shape_of(offsets.type))
    return build(tt.AddPtrOp, spread.type, spread, offsets)


def _mask(lowering: Lowering, op: tile.AccessOp) -> ir.Value | None:
    return None if op.mask is None or constant_value(op.mask) else lowering[op.mask]


def _with_hints(access: ir.OpView, op: tile.AccessOp) -> ir.OpView:
    if modifier := get_attribute(op, "cache_modifier"):
        access.attributes["cache"] = tt.i32_attribute(tt.CACHE_MODIFIERS[modifier.lstrip(".")])
    if policy := get_attribute(op, "eviction_policy"):
        access.attributes["evict"] = tt.i32_attribute(tt.EVICTION_POLICIES[policy])
    if "volatile" in op.attributes:
        access.attributes["isVolatile"] = ir.BoolAttr.get(True)
    return access


@rule("tile.load")
def _load(
    lowering: Lowering, op: tile.LoadOp, base: ir.Value, offsets: ir.Value, *_: ir.Value
) -> ir.Value:
    type, mask, other = with_element(op.tile.type, base.type.element), _mask(lowering, op), None
    if mask is not None:
        other = constant(type, 0) if op.other is None else _to_memory(lowering[op.other])
        other = other if other.type == type else broadcast(other, shape_of(type))
    load = tt.LoadOp(type, _pointers(base, offsets), mask=mask, other=other)
    return _from_memory(_with_hints(load, op).result, op.tile.type)


@rule("tile.store")
def _store(
    lowering: Lowering, op: tile.StoreOp, base: ir.Value, value: ir.Value, *rest: ir.Value
) -> None:
    pointers = _pointers(base, rest[0])
    _with_hints(tt.StoreOp(pointers, _to_memory(value), mask=_mask(lowering, op)), op)


@rule("tile.bulk_load")
def _bulk_load(lowering: Lowering, op: ir.OpView, source: ir.Value, *corner: ir.Value) -> ir.Value:
    box = build(tt.DescriptorLoadOp, source.type.tile_type, source, *corner)
    return _from_memory(box, op.tile.type)


@rule("tile.bulk_store")
def _bulk_store(
    lowering: Lowering, op: ir.OpView, target: ir.Value, value: ir.Value, *corner: ir.Value
) -> None:
    create(tt.DescriptorStoreOp, operands=[target, _to_memory(value), *corner])


@rule("tile.atomic")
def _atomic(
    lowering: Lowering, op: tile.AtomicOp, base: ir.Value, value: ir.Value, *rest: ir.Value
) -> ir.Value:
    kind, dtype = get_attribute(op, "kind"), op.array.type.dtype
    offsets, mask = rest[0], _mask(lowering, op)
    order = {
        "sem": tt.i32_attribute(tt.ATOMIC_ORDERINGS[get_attribute(op, "ordering", "acq_rel")]),
        "scope": tt.i32_attribute(tt.ATOMIC_SCOPES[get_attribute(op, "scope", "gpu")]),
    }
    if kind != "add":
        base = bitcast(base, tt.PointerType.get(integer(dtype.bits)))

    def update(name: str, operand: ir.Value, where: ir.Value | None) -> ir.Value:
        operands = [_pointers(base, offsets), operand, *([] if where is None else [where])]
        number = tt.i32_attribute(tt.ATOMIC_KINDS[name])
        return build(tt.AtomicRMWOp, operand.type, *operands, atomic_rmw_op=number, **order)

    if kind == "cas":
        expected = bits_of(lowering[op.compare])
        previous = _compare_and_swap(base, offsets, expected, bits_of(value), mask, order)
    elif dtype.is_float and kind in ("max", "min"):
        previous = _float_extremum(update, kind, value, mask)
    else:
        name = _RMW_KINDS.get((kind, dtype.kind), kind)
        previous = update(name, value if kind == "add" else bits_of(value), mask)
    previous = bitcast(previous, element_of(value.type))
    return select(mask, previous, 0) if mask is not None and is_used(op.previous) else previous


def _float_extremum(
    update: Callable[..., ir.Value], kind: str, value: ir.Value, mask: ir.Value | None
) -> ir.Value:
    """Floats above zero are ordered as signed integers are, and those below in reverse as unsigned.

    One NaN wins in both orders: all ones for a minimum, and all but the sign for a maximum.
    """

    def among_active(elements: ir.Value) -> ir.Value:
        return elements if mask is None else apply("arith.andi", elements, mask)

    winner = 2 ** (width_of(value) - 1) - 1 if kind == "max" else -1
    reverse = "umin" if kind == "max" else "umax"
    bits = select(is_nan(value), winner, bits_of(value))
    is_negative = compare("slt", bits, 0)
    above = update(kind, bits, among_active(compare("sge", bits, 0)))
    below = update(reverse, bits, among_active(is_negative))
    previous = select(is_negative, below, above)
    # Any other NaN that memory held may have lost.
    held_nan = is_nan(bitcast(previous, element_of(value.type)))
    update("exch", constant(bits.type, winner), among_active(held_nan))
    return previous


def _compare_and_swap(
    base: ir.Value,
    offsets: ir.Value,
    expected: ir.Value,
    value: ir.Value,
    mask: ir.Value | None,
    order: dict[str, Any],
) -> ir.Value:
    """Triton's has no mask. Masked elements go to the first, and swap a value for itself."""
    if mask is None:
        return build(tt.AtomicCASOp, value.type, _pointers(base, offsets), expected, value, **order)
    # If all are masked, the array may have no first element.
    is_needed = mask
    for _ in shape_of(mask.type):
        (is_needed,) = reduce([is_needed], 0, lambda lhs, rhs: [apply("arith.ori", lhs, rhs)])
    branch = scf.IfOp(is_needed, [value.type], has_else=True)
    with ir.InsertionPoint(branch.then_block):
        offsets, value = select(mask, offsets, 0), select(mask, value, expected)
        scf.YieldOp([_compare_and_swap(base, offsets, expected, value, None, order)])
    with ir.InsertionPoint(branch.else_block):
        scf.YieldOp([expected])
    return branch.result
