"""A user's op runs its expansion, as it does on a GPU, and is checked against its NumPy meaning."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright.backends.interpreter.machine import Decoder, Evaluate, Frame, rule
from tilewright.backends.interpreter.out_of_bounds import conditions_of, elements_of, union
from tilewright.backends.interpreter.shapes import spread
from tilewright.core.errors import Error
from tilewright.core.mlir import ir
from tilewright.core.references import find_reference
from tilewright.ir.attributes import get_attribute
from tilewright.ir.types import dtype_of, shape_of

TOLERANCES = {8: 0.5, 16: 0.05, 32: 1e-3, 64: 1e-6}
"""By the bits of the narrowest float. They are far above rounding, since only mistakes matter."""


@rule("tile.custom", variadic=True)
def _custom(op: ir.OpView, decoder: Decoder) -> Evaluate:
    body, name, batch = decoder.region(op.body), op.kind.value, op.batch.value
    reference = find_reference(get_attribute(op, "reference", ""))
    types = [value.type for value in (*op.operands, *op.results)]
    extents = [*map(shape_of, types)]
    floats = [dtype.bits for dtype in map(dtype_of, types) if dtype.is_float]
    tolerance = TOLERANCES[min(floats, default=64)]

    def evaluate(frame: Frame, *operands: Any) -> list[Any]:
        results = body.run(frame, operands)
        if reference is None or any(
            elements_of(x).ndim > len(extents[0]) == 0 for x in operands[:1]
        ):
            return results  # In a combiner's body, scalars stand for many elements at once.
        values, shapes = [*operands, *results], [*map(frame.shape, extents)]
        # Only where all of a row is in bounds do NumPy's functions mean the same.
        is_whole = np.ones(shapes[0][:batch], bool)
        for value, shape in zip(values, shapes, strict=True):
            is_out = spread(union(conditions_of(value)), shape)
            is_whole &= ~is_out.any(tuple(range(batch, len(shape))))
        rows = [spread(elements_of(x), s)[is_whole] for x, s in zip(values, shapes, strict=True)]
        count = len(operands)
        if is_whole.any() and all(row.size for row in rows):
            expected = _expected(name, reference, rows[:count], rows[count:])
            for found, wanted in zip(rows[count:], expected, strict=True):
                _compare(name, found, wanted, tolerance)
        return results

    return evaluate


def _expected(
    name: str, reference: Callable[..., Any], operands: Sequence[Any], results: Sequence[Any]
) -> list[Any]:
    """The first axis of each array counts rows. Rows of one element go to NumPy all at once."""

    def call(arrays: Sequence[Any], shapes: Sequence[tuple[int, ...]]) -> list[Any]:
        try:
            given = reference(*(array.copy() for array in arrays))
        except Exception as error:
            raise Error(f"{name}.evaluate failed: {type(error).__name__}: {error}") from error
        given = [*map(np.asarray, given if isinstance(given, tuple | list) else [given])]
        if [y.shape for y in given] != shapes:
            found, wanted = [list(y.shape) for y in given], [*map(list, shapes)]
            raise Error(f"{name}.evaluate gives results of shapes {found}, not {wanted}")
        return given

    if all(array.ndim == 1 for array in (*operands, *results)):
        return call(operands, [y.shape for y in results])
    rows = [call(row, [y.shape[1:] for y in results]) for row in zip(*operands, strict=True)]
    return [*map(np.stack, zip(*rows, strict=True))]


def _compare(name: str, found: Any, wanted: Any, tolerance: float) -> None:
    wanted = wanted.astype(found.dtype)
    if found.dtype.kind in "bi":
        agrees = found == wanted
    else:
        found, wanted = found.astype(np.float64), wanted.astype(np.float64)
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        agrees = np.isclose(found, wanted, tolerance, tolerance * scale, equal_nan=True)
    if not agrees.all():
        message = f"{name} computes {found[~agrees][0]} where its `evaluate` gives "
        raise Error(message + f"{wanted[~agrees][0]}", remedy="mend the one that is wrong")
