"""Ops that Triton takes as they are, control flow, and what a program does besides computing."""

from collections.abc import Sequence

from tilewright.backends.cuda.triton.convert.casts import widen
from tilewright.backends.cuda.triton.convert.lowering import Lowering, rule
from tilewright.backends.cuda.triton.convert.ops import apply, compare, resize, width_of
from tilewright.core import dtypes
from tilewright.core.errors import Error
from tilewright.core.mlir import ir, scf
from tilewright.ir import pipe, tile, tt
from tilewright.ir.attributes import get_attribute
from tilewright.ir.constants import constant_value
from tilewright.ir.declare import create
from tilewright.ir.rewriting import before, blocks_of, is_defined_in, sources_of, terminator, walk
from tilewright.ir.types import dtype_of, integer, shape_of, with_element

_INTEGER_OPS = "addi subi muli andi ori xori maxsi minsi maxui minui cmpi extsi extui trunci"
_FLOAT_OPS = "addf subf maximumf minimumf maxnumf minnumf cmpf"
_REGISTER_BITS = 32


@rule("scf.for")
def _for(
    lowering: Lowering, op: ir.OpView, start: ir.Value, stop: ir.Value, *rest: ir.Value
) -> ir.OpResultList:
    least = lowering.ranges.of(op.upperBound).low
    if least > lowering.ranges.of(op.lowerBound).high and walk(op, tile.DotOp | pipe.DotOp):
        # If LLVM keeps a way around the loop, ptxas may run its `wgmma`s one at a time.
        stop = apply("arith.maxsi", stop, least)
    if "tt.flatten" in op.attributes and not _can_fuse(op):
        del op.attributes["tt.flatten"]
    if not any(map(_is_carried, sources_of(list(op.operands)[:3]))):
        return _unchanged(lowering, op, start, stop, *rest)
    # Triton 3.6 drops a carried variable that only bounds an inner loop. A branch on it is a use.
    step, *initial = rest
    runs = apply("arith.andi", compare("slt", start, stop), compare("sgt", step, 0))
    branch = scf.IfOp(runs, list(op.results.types), has_else=True)
    with ir.InsertionPoint(branch.then_block):
        scf.YieldOp(list(_unchanged(lowering, op, start, stop, *rest)))
    with ir.InsertionPoint(branch.else_block):
        scf.YieldOp(initial)
    return branch.results


def _is_carried(value: ir.Value) -> bool:
    block = value.owner
    return (
        isinstance(block, ir.Block) and isinstance(block.owner, scf.ForOp) and value.arg_number > 0
    )


def _can_fuse(outer: ir.OpView) -> bool:
    """Triton crashes on an inner loop that reads nothing, or whose dots have a fixed operand."""
    inner = [child for child in outer.body.operations if child.name == "scf.for"]
    has_fixed_operand = any(
        not is_defined_in(value, loop)
        for loop in inner
        for dot in walk(loop, tile.DotOp)
        for value in (dot.lhs, dot.rhs)
    )
    return any(map(_reads_memory, inner)) and not has_fixed_operand


def _reads_memory(loop: ir.OpView) -> bool:
    masks = [load.mask for load in walk(loop, tile.LoadOp)]
    is_on = (mask is None or constant_value(mask) != 0 for mask in masks)
    return any(is_on) or bool(walk(loop, tile.BulkLoadOp))


@rule("scf.while")
def _while(lowering: Lowering, op: ir.OpView, *starts: ir.Value) -> Sequence[ir.Value]:
    *test, end = (block := op.before.blocks[0]).operations
    if constant_value(end.condition) != 0:
        return list(_unchanged(lowering, op, *starts))
    # Triton 3.6 crashes on a load in code that it can prove never to run.
    lowering.define(block.arguments, starts)
    lowering.lower(test)
    return [lowering[value] for value in end.args]


@rule("scf.if")
def _if(lowering: Lowering, op: ir.OpView, condition: ir.Value) -> Sequence[ir.Value]:
    """Masks leave a branch as bytes, since Triton may want one in shared memory, for a dot."""
    results = list(_unchanged(lowering, op, condition))
    for position, result in enumerate(results):
        if shape_of(result.type) and dtype_of(result.type) == dtypes.bool_:
            for end in map(terminator, blocks_of(result.owner)):
                with before(end):
                    end.operands[position] = resize(end.operands[position], 8, signed=False)
            result.set_type(with_element(result.type, integer(8)))
            results[position] = resize(result, 1)
    return results


@rule(*(f"arith.{name}" for name in f"{_INTEGER_OPS} {_FLOAT_OPS} select".split()))
@rule("math.absf", "math.absi")
@rule("scf.condition", "scf.yield")
@rule(*(op.OPERATION_NAME for op in pipe.Pipe.operations))
def _unchanged(lowering: Lowering, op: ir.OpView, *operands: ir.Value) -> ir.OpResultList:
    attributes = dict(op.attributes.items())
    copy = ir.Operation.create(
        op.name, list(op.results.types), list(operands), attributes, regions=len(op.regions)
    )
    for old, new in zip(op.regions, copy.regions, strict=True):
        for block in old.blocks:
            body = new.blocks.append(*block.arguments.types)
            lowering.define(block.arguments, body.arguments)
            with ir.InsertionPoint(body):
                lowering.lower(block.operations)
    return copy.results


@rule("tile.assume")
def _assume(lowering: Lowering, op: ir.OpView, source: ir.Value) -> ir.Value:
    return source


@rule("tile.barrier")
def _barrier(lowering: Lowering, op: ir.OpView) -> None:
    create(tt.BarrierOp)


@rule("tile.assert")
def _assert(lowering: Lowering, op: ir.OpView, condition: ir.Value) -> None:
    check = create(tt.AssertOp, operands=[condition], message=op.message)
    if "implicit" in op.attributes and lowering.has_wgmma:
        check.attributes["faults"] = ir.UnitAttr.get()


@rule("tile.print")
def _print(lowering: Lowering, op: ir.OpView, *operands: ir.Value) -> None:
    unsigned = get_attribute(op, "unsigned")
    signs = [n not in unsigned and width_of(value) > 1 for n, value in enumerate(operands)]
    values = [
        widen(value, lowering.target)
        if dtype_of(value.type).is_float
        else resize(value, max(width_of(value), 32), signed=signed)
        for value, signed in zip(operands, signs, strict=True)
    ]
    is_signed = ir.DenseI32ArrayAttr.get([*map(int, signs)])
    create(tt.PrintOp, operands=values, prefix=op.text, hex=False, isSigned=is_signed)


@rule("tile.inline_asm")
def _inline_assembly(lowering: Lowering, op: ir.OpView, *operands: ir.Value) -> ir.OpResultList:
    pack = get_attribute(op, "pack")
    _check_constraints(get_attribute(op, "constraints"), pack, op)
    assembly = create(
        tt.InlineAsmOp,
        list(op.results.types),
        operands,
        asm_string=op.assembly,
        constraints=op.constraints,
        packed_element=tt.i32_attribute(pack),
        pure=True,
    )
    if "reference" in op.attributes:
        assembly.attributes["reference"] = op.attributes["reference"]
    return assembly.results


def _check_constraints(text: str, pack: int, op: ir.OpView) -> None:
    """LLVM aborts on a wrong count, and does not say where."""
    constraints = [part.strip() for part in text.split(",") if not part.strip().startswith("~")]
    outputs = sum(constraint.startswith("=") for constraint in constraints)
    sides = ("output", outputs, op.results), ("input", len(constraints) - outputs, op.operands)
    for side, given, values in sides:
        needed = sum(-(-pack // max(_REGISTER_BITS // width_of(value), 1)) for value in values)
        if given != needed:
            raise Error(
                f"this assembly has {needed} {side} registers, but {given} {side} constraints",
                remedy="give each register one constraint; narrow elements share a 32-bit register",
            )
