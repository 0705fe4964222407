"""Ops in which an element of the result needs one or two of the input."""

import math
from typing import Any

import numpy as np

import tilewright as tw
import tilewright.language as tl
from tilewright.ops._common import (
    Array,
    Tile,
    check_choice,
    check_factor,
    check_floats,
    check_fraction,
    common_shape,
    elementwise,
    expanded,
    pytorch,
    wide,
    wide_beside,
)
from tilewright.ops._mistakes import explained
from tilewright.ops._outputs import kernel_with_out
from tilewright.ops._seeds import seeds
from tilewright.ops._titles import titled


def _relu(x: Tile) -> Tile:
    return tl.where(x <= 0, 0, x)  # A maximum would have a slope of a half at 0.


def _silu(x: Tile) -> Tile:
    return x * tl.sigmoid(x)


def _gelu(x: Tile) -> Tile:
    return x * (0.5 + 0.5 * tl.erf(x * math.sqrt(0.5)))


def _gelu_tanh(x: Tile) -> Tile:
    """`(1 + tanh(y)) / 2` is `sigmoid(2 y)`."""
    return x * tl.sigmoid(math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x))


ACTIVATIONS = {"relu": _relu, "silu": _silu, "gelu": _gelu, "gelu_tanh": _gelu_tanh}


def activate(x: Tile, *, kind: str) -> Tile:
    check_floats(x, "input")
    return ACTIVATIONS[kind](wide(x))


ACTIVATING = {kind: titled(kind)(tw.kernel("... -> ...")(activate)) for kind in ACTIVATIONS}


@explained
def silu(input: Array, inplace: bool = False) -> Array:
    """`input * sigmoid(input)`."""
    out = input if inplace else None
    return elementwise(ACTIVATING["silu"], input, out)(input, kind="silu", out=out)


@explained
def gelu(input: Array, approximate: str = "none") -> Array:
    """`input` times the normal distribution function of `input`."""
    check_choice(approximate, ("none", "tanh"), "approximate")
    kind = "gelu" if approximate == "none" else "gelu_tanh"
    return elementwise(ACTIVATING[kind], input)(input, kind=kind)


@tw.kernel("..., ... -> ...")
def _swiglu(gate: Tile, up: Tile) -> Tile:
    check_floats(gate, "gate")
    check_floats(up, "up")
    return _silu(wide(gate)) * up


@explained
def swiglu(gate: Array, up: Array) -> Array:
    """`silu(gate) * up`, for arrays of one shape."""
    return elementwise(_swiglu, gate)(gate, up)


def _plus(x: Tile, y: Tile, *, alpha: float | None) -> Tile:
    assert not x.is_weak, "input must be an array"
    check_factor(alpha, "alpha", x, y)
    if x.dtype == y.dtype == tw.bool:
        return x | y if alpha is None else x | y & (alpha != 0)
    if x.dtype.is_integer and (y.dtype.is_integer or y.dtype == tw.bool):
        # PyTorch wraps the numbers, where a kernel would refuse one that does not fit.
        other = y.to(x.dtype) if y.is_weak else y
        return x + other if alpha is None else x + tl.cast(alpha, (x + other).dtype) * other
    return x + y if alpha is None else x + alpha * wide_beside(y, x)


@tw.kernel("... -> ...")
def _scale(x: Tile, *, factor: float) -> Tile:
    return wide(x) * factor


def unless_one(factor: float) -> float | None:
    """`None` compiles a kernel that has no multiplication."""
    return None if factor == 1 else factor


_add = titled("add")(kernel_with_out("..., ... -> ...")(_plus))
_add_number = titled("add")(kernel_with_out("..., -> ...")(_plus))
# These pass their cotangent on, where derived ones would copy it.
_add.backward(lambda grad, *, alpha: (grad, grad if alpha is None else _scale(grad, factor=alpha)))
_add_number.backward(lambda grad: grad)


def _unwidened(x: Array, y: Array) -> Any:
    """The type of a sum, if both are tensors of one kind. One of rank 0 widens no other."""
    if not (hasattr(x, "new_empty") and hasattr(y, "new_empty")):
        return None
    kept, number = (x, y) if x.ndim else (y, x)
    is_bool = kept.dtype == pytorch().bool
    return None if is_bool or kept.is_floating_point() != number.is_floating_point() else kept.dtype


@explained
def add(input: Array, other: Array | float, *, alpha: float = 1, out: Array = None) -> Array:
    """`input + alpha * other`, with broadcasting. `other` may be a number."""
    factor, dtype = None if alpha == 1 else alpha, None
    if (shape := getattr(other, "shape", None)) is None:
        return elementwise(_add_number, input, out)(input, other, alpha=factor, out=out)
    if shape != input.shape:
        if isinstance(other, np.generic):  # It has a shape, but must not widen `input`.
            return add(input, other.item(), alpha=alpha, out=out)
        if out is None and not (input.shape and shape):
            dtype = _unwidened(input, other)
        shape = common_shape(input.shape, shape)
        input, other = expanded(input, shape, "input"), expanded(other, shape, "other")
    return elementwise(_add, input, out)(input, other, alpha=factor, out=out, out_dtype=dtype)


def _rotate(x: Tile, cos: Tile, sin: Tile, *, interleaved: bool) -> Tile:
    check_floats(x, "input")
    axis = int(interleaved)  # It has a point's coordinates.
    signs = tl.expand_dims(2 * tl.arange(0, 2) - 1, 1 - axis).to(tw.float32)
    cos, sin = tl.expand_dims(cos, axis), tl.expand_dims(sin, axis)
    return (wide(x) * cos + wide(tl.flip(x, axis)) * sin * signs).to(x.dtype)


_rotate_halves, _rotate_pairs = (
    titled("rotary_embedding")(tw.kernel(f"... {pairs}, ... d, ... d -> ... {pairs}")(_rotate))
    for pairs in ("([2] d)", "(d [2])")
)


@explained
def rotary_embedding(input: Array, cos: Array, sin: Array, interleaved: bool = False) -> Array:
    """Rotate element i of the last axis with element i + d, or 2 i with 2 i + 1 if `interleaved`.

    That axis has size 2 d. `cos` and `sin` broadcast to the shape of `input` with d in its place.
    """
    if not input.ndim or input.shape[-1] % 2:
        raise tw.Error(
            f"the last axis of input must be even, but its shape is {tuple(input.shape)}"
        )
    shape = *input.shape[:-1], input.shape[-1] // 2
    cos, sin = expanded(cos, shape, "cos"), expanded(sin, shape, "sin")
    kernel = _rotate_pairs if interleaved else _rotate_halves
    return kernel(input, cos, sin, interleaved=bool(interleaved))


@tw.kernel("[n...], -> [n...]")
def _dropout(x: Tile, seed: Tile, *, p: float) -> Tile:
    check_floats(x, "input")
    return tl.where(tl.rand(seed, tl.index("n")) < p, 0, wide(x) * (1 / (1 - p)))


@explained
def dropout(
    input: Array,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    seed: Array | int = None,
) -> Array:
    """Zero each element with probability `p`, and scale the rest to keep the mean.

    Without `seed`, one is drawn from PyTorch's generator for a tensor, and else from the system.
    """
    check_fraction(p, "p")
    if not training or p == 0:
        if not hasattr(input, "ndim"):
            raise tw.Error("input must be an array")
        return input
    key = seeds(input) if seed is None else seed
    out = input if inplace else None
    if out is None and hasattr(input, "new_empty") and not input.is_contiguous():
        out = pytorch().empty_like(input)  # In its layout. Moving axes would change the draws.
    return _dropout(input, key, p=float(p), out=out)
