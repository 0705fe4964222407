"""A device function for a whole list of arrays, whose programs find their parameters in a table.

The table is itself the first parameter. So a launch needs no copy and keeps no state, and a CUDA
graph can capture it. Its cells have 8 bytes: the first program of each row, and then the rows.
"""

from collections.abc import Sequence

from tilewright.backends.cuda.triton.convert.ops import apply, cast, compare, select
from tilewright.core.mlir import func, ir
from tilewright.ir import rewriting, tt
from tilewright.ir.attributes import get_attribute, to_attribute
from tilewright.ir.constants import constant
from tilewright.ir.declare import create
from tilewright.ir.types import integer

CELL_BYTES = 8
MAX_CELLS = 32764 // CELL_BYTES - 2
"""What CUDA allows the parameters of a function, less the two that Triton appends."""


def table_rows(wanted: int, columns: int, others: int) -> int:
    """A power of two, as near to `wanted` as fits beside the `others` parameters."""
    return min(wanted, 1 << ((MAX_CELLS - others) // (columns + 1)).bit_length() - 1)


def is_shared(parameter: ir.Value) -> bool:
    """Whether it is a float that the caller has passed, and so the same in every row."""
    is_argument = isinstance(parameter.owner, ir.Block) and isinstance(
        parameter.owner.owner, func.FuncOp
    )
    return is_argument and isinstance(parameter.type, ir.FloatType)


def read_from_table(function: tt.FuncOp, wanted_rows: int, shared: Sequence[bool]) -> None:
    """Rewrite it in place, for Triton alone. The shared parameters follow the table."""
    body, name = function.program, get_attribute(function, "sym_name")
    hints, old = list(function.attributes["arg_attrs"]), list(body.arguments)
    columns = [at for at in range(len(old)) if not shared[at]]
    rows = table_rows(wanted_rows, len(columns), sum(shared))
    positions = rewriting.walk(function, tt.ProgramIdOp)

    def cell(index: ir.Value) -> ir.Value:
        address = f".reg .u64 at; mov.u64 at, {name}_param_0; mad.wide.u32 at, $1, {CELL_BYTES}, at"
        code = f"{{ {address}; ld.param.u64 $0, [at]; }}"
        options = {"constraints": "=l,r", "packed_element": tt.i32_attribute(1), "pure": True}
        return create(tt.InlineAsmOp, [integer(64)], [index], asm_string=code, **options).result

    def first_program(row: ir.Value) -> ir.Value:
        return cast("arith.trunci", cell(row), integer(32))

    with ir.InsertionPoint.at_block_begin(body), function.location:
        program = create(tt.ProgramIdOp, [integer(32)], axis=tt.i32_attribute(0)).result
        row = constant(integer(32), 0)
        for bit in reversed(range(rows.bit_length() - 1)):
            probe = apply("arith.ori", row, 1 << bit)
            row = select(compare("sle", first_program(probe), program), probe, row)
        own = apply("arith.subi", program, first_program(row))
        start = apply("arith.muli", row, len(columns))
        for column, at in enumerate(columns, rows):
            value = _as_type(cell(apply("arith.addi", start, column)), old[at].type)
            for hint in hints[at]:
                value.owner.attributes[hint.name] = _for_a_result(hint.attr)
            old[at].replace_all_uses_with(value)
    for op in positions:
        rewriting.replace(op, [own])
    cells = ir.OpaqueType.get("llvm", f"array<{rows * (len(columns) + 1)} x i64>")
    body.add_argument(ir.OpaqueType.get("llvm", "ptr"), function.location)
    for at in (at for at in range(len(old)) if shared[at]):
        old[at].replace_all_uses_with(body.add_argument(old[at].type, function.location))
    for _ in old:
        body.erase_argument(0)
    by_value = {"llvm.byval": ir.TypeAttr.get(cells), "llvm.align": tt.i32_attribute(CELL_BYTES)}
    function.attributes["arg_attrs"] = to_attribute([by_value, *[{}] * sum(shared)])
    signature = ir.FunctionType.get(list(body.arguments.types), [])
    function.attributes["function_type"] = ir.TypeAttr.get(signature)


def _as_type(bits: ir.Value, type: ir.Type) -> ir.Value:
    if isinstance(type, tt.PointerType):
        return create("tt.int_to_ptr", [type], [bits]).result
    return cast("arith.bitcast", cast("arith.trunci", bits, integer(type.width)), type)


def _for_a_result(divisor: ir.IntegerAttr) -> ir.Attribute:
    return ir.DenseElementsAttr.get_splat(ir.RankedTensorType.get([1], divisor.type), divisor)
