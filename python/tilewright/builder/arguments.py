"""The arguments of a kernel, in the order in which they are declared."""

from collections.abc import Sequence
from functools import partial

from tilewright.builder.casts import cast
from tilewright.builder.checks import require
from tilewright.builder.sizes import as_size, emit_size, from_size
from tilewright.builder.tracing import current
from tilewright.builder.values import Value, ValueLike, define
from tilewright.builder.views import Array, View
from tilewright.core import dtypes, symbolic
from tilewright.core.dtypes import DType
from tilewright.core.errors import Error
from tilewright.core.geometry import Layout
from tilewright.core.limits import MAX_RANK
from tilewright.core.mlir import ir
from tilewright.core.symbolic import Size, Variable
from tilewright.core.symbols import BlockSize
from tilewright.ir import tile
from tilewright.ir.types import integer, scalar_type


def array(
    name: str, shape: Sequence["Size | None"], dtype: DType, other: ValueLike | None = None
) -> View:
    """Each size is a number, one variable, which this gives a value, or `None` for a new one."""
    tracer = current()
    if len(shape) > MAX_RANK:
        raise Error(f"an array can have at most {MAX_RANK} axes, not {len(shape)}")
    sizes = [
        symbolic.variable(f"{name}.shape[{axis}]") if size is None else _checked(size)
        for axis, size in enumerate(shape)
    ]
    handle = tracer.add_argument(name, tile.ViewType.of(dtype, [sizes]))

    def read(axis: int) -> ir.Value:
        return tracer.emit("tile.size", [integer(64)], [handle], on_host=True, axis=axis).result

    for axis, size in enumerate(sizes):
        if str(size) in map(str, tracer.block_sizes.values()):
            raise Error(f"'{size}' names both a block size and another size")
        if not isinstance(size, int) and str(size) not in tracer.shape_variables:
            tracer.variables[str(size)] = partial(read, axis)
            tracer.shape_variables.add(str(size))
        if str(size) in tracer.batches:
            own = define(read(axis), dtypes.int64)
            message = f"axis {axis} of '{name}' must have an entry for each of the {size} rows"
            require(own == from_size(size), message, at_launch=True)
    sizes = [*map(as_size, sizes)]
    return View(Array(name, dtype, other, handle, tracer.root), Layout.of(sizes))


def scratch(name: str, shape: Sequence[Size], dtype: DType) -> View:
    """An array through which one grid passes values to a later one. It starts with any contents."""
    tracer, sizes = current(), [*map(emit_size, shape)]
    if not all(map(tracer.hoist, sizes)):
        raise Error("the size of a scratch array must follow from shapes and integer arguments")
    type = tile.ViewType.of(dtype, [shape])
    handle = tracer.emit(tile.AllocOp, [type], sizes, on_host=True).result
    return View(Array(name, dtype, None, handle, tracer.root), Layout.of(shape))


def scalar(name: str, dtype: DType, *, weak: bool = False) -> Value:
    """An integer also gives its value to the variable `name`."""
    tracer = current()
    handle = tracer.add_argument(name, scalar_type(dtype), is_unsigned=dtype.kind == "uint")
    size = symbolic.variable(name, *symbolic.INT64) if dtype == dtypes.int64 else None
    value = Value(dtype, is_weak=weak, symbolic=size, definition=(handle, tracer.root))
    if dtype.is_integer:
        tracer.variables.setdefault(name, lambda: cast(value, dtypes.int64).handle)
    return value


def _checked(size: Size) -> Size:
    match symbolic.terms(size):
        case (((), number),) if number >= 0:
            return size
        case (((Variable() as variable,), 1),) if not isinstance(variable, BlockSize):
            return size
    raise Error(f"an array's size must be a name or a number that is not negative, not {size}")
