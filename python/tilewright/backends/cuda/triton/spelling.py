"""How each version of Triton spells our `tt` dialect.

What comes out is only fit to be printed, for it has ops, types and attributes that we do not know.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

from tilewright.backends.cuda.triton.toolchain import NEWEST, OLDEST
from tilewright.core.dtypes import bfloat16, float16, float32
from tilewright.core.mlir import arith, ir
from tilewright.ir import rewriting, tt
from tilewright.ir.attributes import get_attribute, to_attribute
from tilewright.ir.constants import constant_value
from tilewright.ir.declare import create
from tilewright.ir.locations import to_location, to_spans
from tilewright.ir.types import dtype_of, integer

Version: TypeAlias = tuple[int, int]
Rule: TypeAlias = Callable[[Any], None]

_RULES: list[tuple[str, Version, Version, Rule]] = []
"""An op's name, the first and the last version that a rule is for, and the rule."""

_ALL_ADDRESS_SPACES = 0b11111
_MASK = "tile.mask"
_FAULT_UNLESS = (
    "{ .reg .pred fails; .reg .u64 null; setp.eq.u32 fails, $1, 0; mov.u64 null, 0; "
    "@fails st.volatile.global.u32 [null], $1; }"
)
_WIDEN_PAIRS = {
    bfloat16: "shl.b32 $0, $2, 16; and.b32 $1, $2, 0xffff0000;",
    float16: "{ .reg .b16 a, b; mov.b32 {a, b}, $2; cvt.f32.f16 $0, a; cvt.f32.f16 $1, b; }",
}
_ROUND_TO_BF16 = "{ .reg .b32 pair; cvt.rn.bf16x2.f32 pair, $1, 0f00000000; mov.b32 $0, pair; }"
"""Beside a 0, a bf16 is an f32. A lone one takes four times as long to convert, and a shift."""
_CONTROL_CHARACTERS = dict.fromkeys(range(ord(" ")), "?")


def respell(function: tt.FuncOp, version: Version) -> None:
    """Rewrite it in place. Its context must allow ops of dialects that it does not know."""
    rules = {name: rule for name, since, until, rule in _RULES if since <= version <= until}
    ops: list[ir.Operation] = []

    def collect(op: ir.Operation) -> ir.WalkResult:
        ops.append(op)  # Not its view: for a dialect that they lack, the bindings search the disk.
        return ir.WalkResult.ADVANCE

    function.operation.walk(collect)
    _protect_paths(ops)
    for op in ops:
        if rule := rules.get(op.name):
            rule(op.opview)


def _rule(*names: str, since: Version = OLDEST, until: Version = NEWEST) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.extend((name, since, until, rule) for name in names)
        return rule

    return register


def _become(op: ir.OpView, name: str, operands: Any = None, **attributes: object) -> None:
    with rewriting.before(op):
        new = create(name, op.results.types, operands or op.operands, **attributes)
    rewriting.replace(op, new.results)
    op.erase()


def _protect_paths(ops: list[ir.Operation]) -> None:
    """Triton pastes a path into comments of the PTX, which a line break would end."""
    places = {op.location.attr: op.location for op in ops}
    if all(span.file.isprintable() for place in places.values() for span in to_spans(place)):
        return
    for op in ops:
        op.location = _on_one_line(op.location)
        for argument in (a for block in rewriting.blocks_of(op) for a in block.arguments):
            argument.set_location(_on_one_line(argument.location))


def _on_one_line(place: ir.Location) -> ir.Location:
    spans = to_spans(place)
    return to_location([replace(s, file=s.file.translate(_CONTROL_CHARACTERS)) for s in spans])


@_rule("tt.reduce_return", "tt.scan_return")
def _terminator(op: ir.OpView) -> None:
    """IRDL allows no dot in an op's name."""
    _become(op, op.name.replace("_", "."))


@_rule("tt.reduce", "tt.scan", "tt.elementwise_inline_asm")
def _drop_segments(op: ir.OpView) -> None:
    """Only IRDL needs them, for values of several types."""
    for name in ("operandSegmentSizes", "resultSegmentSizes"):
        if name in op.attributes:
            del op.attributes[name]


@_rule("tt.print")
def _print(op: tt.PrintOp) -> None:
    """Triton pastes the prefix into a `printf` format."""
    _drop_segments(op)
    op.attributes["prefix"] = to_attribute(f" {op.prefix.value.replace('%', '%%')} ")


@_rule("tt.assert")
def _fault(op: tt.AssertOp) -> None:
    """To print a message is a call, and with any call `ptxas` runs `wgmma`s one at a time.

    A `trap` would hold specialised warps to the registers that they are launched with.
    """
    if "faults" in op.attributes:
        type, word = op.condition.type, integer(32)
        if isinstance(type, ir.RankedTensorType):
            word = ir.RankedTensorType.get(type.shape, word, type.encoding)
        with rewriting.before(op):
            create(
                "tt.elementwise_inline_asm",
                [word],
                [rewriting.emit("arith.extui", word, op.condition)],
                asm_string=_FAULT_UNLESS,
                constraints="=r,r",
                packed_element=tt.i32_attribute(1),
                pure=False,
            )
        op.erase()


@_rule("math.exp2")
def _exp2(op: ir.OpView) -> None:
    """Triton's is one instruction only if libdevice flushes subnormals, which ours does not."""
    _become(
        op,
        "tt.elementwise_inline_asm",
        asm_string="ex2.approx.ftz.f32 $0, $1;",
        constraints="=f,f",
        packed_element=tt.i32_attribute(1),
        pure=True,
    )


@_rule("arith.andi", "arith.ori", "arith.muli")
def _on_pairs(op: ir.OpView) -> None:
    """LLVM would move it to the bytes that its operand comes from, and then regroup those twice."""
    number = constant_value(op.operands[1]) if tt.PACKED in op.attributes else None
    if number is None:
        return
    source, pair = op.operands[0], number % 2**16 * 0x10001
    mask = None if isinstance(source.owner, ir.Block) else get_attribute(source.owner, _MASK)
    options = {"constraints": "=r,r", "packed_element": tt.i32_attribute(2), "pure": True}
    if op.name == "arith.muli":
        text = f"mul.lo.u32 $0, $1, {number};"
    elif op.name == "arith.andi":
        text, options[_MASK] = f"and.b32 $0, $1, {pair};", pair
    elif mask:  # `ptxas` does not join two ops that have a constant each.
        source, text = source.owner.operands[0], f"lop3.b32 $0, $1, {mask}, {pair}, 0xEA;"
    else:
        text = f"or.b32 $0, $1, {pair};"
    _become(op, "tt.elementwise_inline_asm", [source], asm_string=text, **options)


@_rule("arith.extf")
def _widen_pairs(op: ir.OpView) -> None:
    narrowing = op.operands[0].owner
    is_rounding = isinstance(narrowing, arith.TruncFOp) and tt.PACKED in narrowing.attributes
    if is_rounding and dtype_of(op.result.type) == float32:
        options = {"constraints": "=f,f", "packed_element": tt.i32_attribute(1), "pure": True}
        source = [narrowing.operands[0]]
        _become(op, "tt.elementwise_inline_asm", source, asm_string=_ROUND_TO_BF16, **options)
    elif tt.PACKED in op.attributes:
        text = _WIDEN_PAIRS[dtype_of(op.operands[0].type)]
        options = {"constraints": "=f,=f,r", "packed_element": tt.i32_attribute(2), "pure": True}
        _become(op, "tt.elementwise_inline_asm", asm_string=text, **options)


@_rule("tt.barrier", until=(3, 6))
def _gpu_barrier(op: tt.BarrierOp) -> None:
    _become(op, "gpu.barrier")


@_rule("tt.barrier", since=(3, 7))
def _ttg_barrier(op: tt.BarrierOp) -> None:
    _become(op, "ttg.barrier", addrSpace=tt.i32_attribute(_ALL_ADDRESS_SPACES))


@_rule("tt.func", since=(3, 8))
def _signature(op: tt.FuncOp) -> None:
    _descriptors(op)
    signature = ir.FunctionType.get(list(op.program.arguments.types), [])
    op.attributes["function_type"] = ir.TypeAttr.get(signature)


@_rule("ttg.warp_specialize.partitions", since=(3, 8))
def _descriptors(op: ir.OpView) -> None:
    """A descriptor's type has a shape and a layout of its own, in place of a tensor type."""
    for block in rewriting.blocks_of(op):
        for argument in block.arguments:
            if isinstance(argument.type, tt.DescriptorType):
                box = argument.type.tile_type
                shape = "x".join(map(str, [*box.shape, box.element_type]))
                layout = "" if box.encoding is None else f", {box.encoding}"
                argument.set_type(ir.OpaqueType.get("tt", f"tensordesc<{shape}{layout}>"))


@_rule("tt.load", "tt.store", since=(3, 9))
def _cache_policy(op: ir.OpView) -> None:
    """3.9 takes the old attributes too, and ignores them."""
    if "cache" in op.attributes or "evict" in op.attributes:
        modifier = _take_case(op, "cache", tt.CACHE_MODIFIERS)
        eviction = _take_case(op, "evict", tt.EVICTION_POLICIES)
        policy = f"cache_policy<cache_modifier = {modifier}, eviction_policy = {eviction}>"
        op.attributes["cachePolicy"] = ir.OpaqueAttr.get("tt", policy.encode(), ir.NoneType.get())


def _take_case(op: ir.OpView, name: str, cases: dict[str, int]) -> str:
    """Remove an attribute, and name its case. The first is the default."""
    number = get_attribute(op, name, 1)
    if name in op.attributes:
        del op.attributes[name]
    return next(case for case in cases if cases[case] == number)
