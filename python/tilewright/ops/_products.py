"""Matrix products."""

import math
from typing import Any

import tilewright as tw
import tilewright.language as tl
from tilewright.ops._autocast import narrowed
from tilewright.ops._common import (
    Array,
    Tile,
    check_choice,
    check_factor,
    check_floats,
    check_rank,
    expanded,
    wants_gradient,
    wide_beside,
)
from tilewright.ops._elementwise import ACTIVATING, ACTIVATIONS, unless_one
from tilewright.ops._mistakes import explained
from tilewright.ops._outputs import kernel_with_out


@kernel_with_out("b... m [k], b... [k] n -> b... m n")
def _matmul(a: Tile, b: Tile, *, alpha: float | None = None) -> Tile:
    return tl.dot(a, b) if alpha is None else tl.dot(a, b) * alpha


@explained
def mm(input: Array, mat2: Array, *, out: Array = None) -> Array:
    """The product of two matrices."""
    check_rank(input, (2,), "input")
    input, mat2 = narrowed(input, mat2) if out is None else (input, mat2)
    return _matmul(input, mat2, out=out)


@explained
def bmm(input: Array, mat2: Array, *, out: Array = None) -> Array:
    """The products of two batches of matrices."""
    check_rank(input, (3,), "input")
    input, mat2 = narrowed(input, mat2) if out is None else (input, mat2)
    return _matmul(input, mat2, out=out)


@kernel_with_out("m [k], [k] n, m n -> m n")
def _addmm(a: Tile, b: Tile, c: Tile, *, alpha: float | None, beta: float | None) -> Tile:
    check_factor(alpha, "alpha", a, b, c)
    check_factor(beta, "beta", a, b, c)
    product = tl.dot(a, b) if alpha is None else tl.dot(a, b) * alpha
    if c is None:
        return product
    return product + (c if beta is None else wide_beside(c, product) * beta)


@explained
def addmm(
    input: Array, mat1: Array, mat2: Array, *, beta: float = 1, alpha: float = 1, out: Array = None
) -> Array:
    """`beta * input + alpha * mat1 @ mat2`. With a `beta` of 0, `input` is not read."""
    check_rank(mat1, (2,), "mat1")
    check_rank(mat2, (2,), "mat2")
    if out is None:
        mat1, mat2, input = narrowed(mat1, mat2, input)
    input = expanded(input, (mat1.shape[0], mat2.shape[1]), "input")
    factors = {"alpha": unless_one(alpha), "beta": unless_one(beta)}
    return _addmm(mat1, mat2, None if beta == 0 else input, **factors, out=out)


@tw.kernel("m [k], n [k], n -> m n")
def _linear(x: Tile, weight: Tile, bias: Tile, *, activation: str | None) -> Tile:
    if activation is not None:
        check_floats(x, "input")
    y = tl.dot(x, tl.trans(weight))
    y = y if bias is None else y + bias
    return (y if activation is None else ACTIVATIONS[activation](y)).to(x.dtype)


@explained
def linear(
    input: Array, weight: Array, bias: Array = None, *, activation: str | None = None
) -> Array:
    """`input @ weight.T + bias`, and then "relu", "silu", "gelu" or "gelu_tanh"."""
    check_choice(activation, (None, *ACTIVATIONS), "activation")
    if not input.ndim:
        raise tw.Error("input must have at least one axis")
    input, weight, bias = narrowed(input, weight, bias)
    if bias is not None and bias.shape != weight.shape[:1]:
        bias = expanded(bias, weight.shape[:1], "bias")
    if input.ndim != 2:
        rows = input.reshape(math.prod(input.shape[:-1]), input.shape[-1])
        result = linear(rows, weight, bias, activation=activation)
        return result.reshape(*input.shape[:-1], result.shape[1])
    if activation and wants_gradient(input, weight, bias):
        # The backward pass needs the activation's input, and storing it beats a second product.
        return ACTIVATING[activation](linear(input, weight, bias), kind=activation)
    return _linear(input, weight, bias, activation=activation)


@kernel_with_out("m [k], [k] n, m, n, n -> m n")
def _scaled_mm(a: Tile, b: Tile, scale_a: Tile, scale_b: Tile, bias: Tile) -> Tile:
    product = tl.dot(a, b) * scale_a[:, None] * scale_b
    return product if bias is None else product + bias


@explained
def scaled_mm(
    input: Array,
    mat2: Array,
    scale_a: Array,
    scale_b: Array,
    bias: Array = None,
    *,
    out_dtype: Any = None,
) -> Array:
    """`(input * scale_a) @ (mat2 * scale_b) + bias` for fp8 matrices, as `torch._scaled_mm`.

    The scales have one element, or the shapes (m, 1) and (1, n).
    """
    check_rank(input, (2,), "input")
    check_rank(mat2, (2,), "mat2")
    by_row = expanded(scale_a, (input.shape[0], 1), "scale_a")[:, 0]
    by_column = expanded(scale_b, (1, mat2.shape[1]), "scale_b")[0]
    dtype = input.dtype if out_dtype is None else out_dtype
    return _scaled_mm(input, mat2, by_row, by_column, bias, out_dtype=dtype)
