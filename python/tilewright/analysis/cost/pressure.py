"""The registers that a group of warps needs beside the result of a dot.

Most elementwise ops need none, as each element is finished before the next. These are the others.
"""

from collections.abc import Iterator, Sequence

from tilewright.analysis.accesses import array_of, feeds_dot, is_write
from tilewright.analysis.reductions import reduced_axis
from tilewright.analysis.separation import is_move
from tilewright.core.mlir import arith, ir
from tilewright.ir import tile
from tilewright.ir.rewriting import is_elementwise
from tilewright.ir.types import Extent, dtype_of, shape_of

_BRANCHING = (
    "tile.libdevice",
    *(f"math.{name}" for name in ("erf", "pow", "log1p", "sin", "cos", "tan")),
)
"""How the names of functions start whose code has branches."""


def words_beside(shape: tuple[Extent, ...], ops: Sequence[ir.OpView]) -> float:
    """Words of 32 bits for each element of a dot's result of this shape, among a program's ops."""
    own = [op for op in ops if {shape, shape[::-1]} & {*map(shape_of, op.results.types)}]
    loads = [op for op in ops if isinstance(op, tile.LoadOp)]
    written = {array_of(op) for op in ops if isinstance(op, tile.AccessOp) and is_write(op)}
    # A thread has elements in a quarter of the columns, and in two rows of each 64.
    columns = [op.tile for op in loads if shape_of(op.tile.type) == shape[-1:]]
    sizes = [dtype_of(vector.type).itemsize / 8 for vector in columns]
    # In a loop they wait in shared memory, and are read one at a time.
    held = max(sizes, default=0) if shape[-1] in {*map(reduced_axis, ops)} else sum(sizes)
    # A bias is ready before the dot is, two elements to a word unless it lies the other way.
    held += 0.5 * any(_independent_of_dots(own))
    matrices = [op for op in loads if op in own and not feeds_dot(op.tile)]
    held += 0.5 * any(shape_of(op.tile.type) != shape for op in matrices)
    # An update in place keeps its addresses from the load to the store.
    held += any(array_of(op) in written for op in matrices)
    return max(held, _is_live_across_branches(own))


def _independent_of_dots(ops: Sequence[ir.OpView]) -> Iterator[ir.OpView]:
    """Those of `ops` that load or compute numbers, such as a bias. A mask takes no registers."""
    independent: set[ir.Value] = set()
    made = {result for op in ops for result in op.results}
    for op in ops:
        if is_move(op) and op.source not in made:
            independent.update(op.results)
        elif (isinstance(op, tile.LoadOp) and not feeds_dot(op.tile)) or (
            is_elementwise(op) and independent.issuperset(op.operands)
        ):
            independent.update(op.results)
            if dtype_of(op.results[0].type).bits > 1 and not isinstance(op, arith.SelectOp):
                yield op


def _is_live_across_branches(ops: Sequence[ir.OpView]) -> bool:
    """`ptxas` cannot then interleave the ops, so a tile that is needed afterwards stays whole."""
    for at, op in enumerate(ops):
        if op.name.startswith(_BRANCHING):
            before = {
                result for other in ops[:at] if not is_move(other) for result in other.results
            }
            if any(not before.isdisjoint(other.operands) for other in ops[at + 1 :]):
                return True
    return False
