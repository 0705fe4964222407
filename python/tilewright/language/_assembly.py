"""Inline PTX."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tilewright.builder as build
from tilewright.builder import Value, as_value, shapes
from tilewright.builder.sizes import as_shape
from tilewright.builder.values import Sizes, ValueLike
from tilewright.core import dtypes
from tilewright.core.dtypes import DType, as_dtype
from tilewright.core.errors import Error


def elementwise_inline_asm(
    asm: str,
    *,
    args: Sequence[ValueLike],
    constraints: str,
    pack: int,
    result_shape_dtypes: Sequence[Any],
    reference: Callable[..., Any] | None = None,
) -> list[Value]:
    """Run `asm` on each group of `pack` elements, and give a list of results.

    A result is described by a dtype, a `(shape, dtype)` pair, or anything that has both, such as
    a tile. The interpreter calls `reference` instead, with a NumPy array for each argument.
    """
    if not isinstance(args, tuple | list) or not isinstance(result_shape_dtypes, tuple | list):
        raise Error("`args` and `result_shape_dtypes` must be lists")
    results = [*map(_describe, result_shape_dtypes)]
    return build.inline_assembly(asm, constraints, args, results, pack, reference)


def _describe(result: Any) -> tuple[Sizes | None, DType]:
    if isinstance(result, tuple | list) and len(result) == 2:
        return as_shape(result[0]), as_dtype(result[1])
    if not isinstance(result, type) and hasattr(result, "shape") and hasattr(result, "dtype"):
        return as_shape(result.shape), as_dtype(result.dtype)
    return None, as_dtype(result)


def inline_asm_elementwise(
    asm: str,
    constraints: str,
    args: Sequence[ValueLike],
    dtype: Any,
    is_pure: bool,
    pack: int,
    *,
    reference: Callable[..., Any] | None = None,
) -> Any:
    """Triton's spelling of `elementwise_inline_asm`. A tuple of dtypes gives a tuple."""
    if not is_pure:
        raise Error(
            "inline assembly must be pure: the compiler may repeat it or leave it out",
            remedy="use tl.store or an atomic for the effect",
        )
    is_tuple = isinstance(dtype, tuple | list)
    results = elementwise_inline_asm(
        asm,
        args=args,
        constraints=constraints,
        pack=pack,
        result_shape_dtypes=dtype if is_tuple else [dtype],
        reference=reference,
    )
    return tuple(results) if is_tuple else results[0]


def approx_tanh(x: ValueLike) -> Value:
    """The hardware's tanh of f16, bf16 or f32, good to about 11 bits."""
    value = shapes.strong(as_value(x))
    if value.dtype not in (dtypes.float16, dtypes.bfloat16, dtypes.float32):
        raise Error(f"approx_tanh needs float16, bfloat16 or float32, not {value.dtype}")
    # The instruction for bf16 needs sm_90, and the one for f32 is as quick.
    dtype, letter = (value.dtype, "h") if value.dtype == dtypes.float16 else (dtypes.float32, "f")
    (result,) = elementwise_inline_asm(
        f"tanh.approx.{dtype.spelling} $0, $1;",
        args=[value.to(dtype)],
        constraints=f"={letter},{letter}",
        pack=1,
        result_shape_dtypes=[dtype],
        reference=np.tanh,
    )
    return result.to(value.dtype)
