"""What each ATen op means, in the language. A rule that raises `Error` leaves its op to PyTorch.

A rule takes the shape and the dtype of the op's first result, and then the op's arguments. What it
gives is cast and broadcast to fit. As in PyTorch, narrow floats are computed in f32.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import torch

import tilewright._builder as build
import tilewright.language as tl
from tilewright._builder import Value, as_value, operators, shapes
from tilewright._builder.promotion import widened
from tilewright._core import dtypes
from tilewright._core.dtypes import DType, as_dtype
from tilewright._core.errors import Error
from tilewright._core.functions import FUNCTIONS
from tilewright._fusion import arrays, ragged
from tilewright._passes.fuse.groups import ONE_TILE

aten, prims = torch.ops.aten, torch.ops.prims
Rule = TypeVar("Rule", bound=Callable[..., Any])


class Result(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType

    def operand(self, given: Any) -> Value:
        """`given` in the type in which this result is computed."""
        value = as_value(given)
        working = widened(self.dtype) if self.dtype.is_float else self.dtype
        return (value if value.is_weak else value.to(self.dtype)).to(working)


RULES: dict[Any, Callable[..., Any]] = {}
RESHAPES = {aten.view.default, aten._unsafe_view.default, aten.alias.default, aten.detach.default}
VIEWS = {
    *(aten.diagonal, aten.expand, aten.permute, aten.select, aten.slice, aten.split),
    *(aten.split_with_sizes, aten.squeeze, aten.t, aten.transpose, aten.unbind, aten.unfold),
    *(aten.unsqueeze, prims.broadcast_in_dim),
}


def rule(*ops: Any) -> Callable[[Rule], Rule]:
    """For overloads, and for every overload of a packet that takes tensors and writes none."""

    def register(function: Rule) -> Rule:
        for op in ops:
            overloads = (
                [getattr(op, name) for name in op.overloads()] if hasattr(op, "overloads") else [op]
            )
            RULES.update({overload: function for overload in overloads if _is_functional(overload)})
        return function

    return register


def _is_functional(op: Any) -> bool:
    schema = op._schema
    return not schema.is_mutable and all(str(r.type) == "Tensor" for r in schema.returns[:1])


# Elementwise ops.


def _divide(x: Value, y: Value, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "trunc":
        return operators.function("trunc", x / y) if x.dtype.is_float else (x - _fmod(x, y)) // y
    return x // y if rounding_mode == "floor" else x / y


def _fmod(x: Value, y: Value) -> Value:
    if x.dtype.is_float:
        return operators.function("fmod", x, y)
    rest = x % y
    return tl.where((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)


def _power(x: Value, y: Value) -> Value:
    if x.dtype.is_float and y.number in (0.5, -0.5):
        return operators.function("sqrt" if y.number > 0 else "rsqrt", x)
    if not x.dtype.is_float and y.number is None:
        raise Error("its exponents are integers that only the run knows")
    return 1 / x**-y if x.dtype.is_float and y.number in (-1, -2) else x**y


def _scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * factor


_ARITHMETIC: dict[Any, Callable[..., Any]] = {
    aten.abs: abs,
    aten.add: lambda x, y, alpha=1: x + _scaled(y, alpha),
    aten.bitwise_and: operator.and_,
    aten.bitwise_not: operator.invert,
    aten.bitwise_or: operator.or_,
    aten.bitwise_xor: operator.xor,
    aten.clamp: lambda x, min=None, max=None: tl.clamp(x, min, max),
    aten.div: _divide,
    aten.fmod: _fmod,
    aten.maximum: tl.maximum,
    aten.minimum: tl.minimum,
    aten.mul: operator.mul,
    aten.neg: operator.neg,
    aten.pow: _power,
    aten.reciprocal: lambda x: 1 / x,
    aten.relu: lambda x: tl.maximum(x, 0),
    aten.remainder: operator.mod,
    aten.round.default: partial(operators.function, "rint"),
    aten.sigmoid: tl.sigmoid,
    aten.sign: lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
    aten.sub: lambda x, y, alpha=1: x - _scaled(y, alpha),
    **{
        getattr(aten, name): partial(operators.function, name)
        for name in FUNCTIONS
        if hasattr(aten, name) and name not in ("fmod", "pow", "remainder", "round")
    },
}
_ROUNDINGS = {aten.ceil, aten.floor, aten.round.default, aten.trunc}

_TESTS: dict[Any, Callable[..., Any]] = {
    aten.isinf: tl.isinf,
    aten.isnan: tl.isnan,
    aten.logical_and: lambda x, y: (x != 0) & (y != 0),
    aten.logical_not: lambda x: x == 0,
    aten.logical_or: lambda x, y: (x != 0) | (y != 0),
    aten.logical_xor: lambda x, y: (x != 0) ^ (y != 0),
}


def _arithmetic(op: Any, result: Result, *operands: Any, **options: Any) -> Any:
    if op in _ROUNDINGS and not result.dtype.is_float:
        return operands[0]
    return _ARITHMETIC[op](*(x if x is None else result.operand(x) for x in operands), **options)


def _test(op: Any, _: Result, *operands: Value) -> Any:
    return _TESTS[op](*operands)


def _compare(relation: str, _: Result, x: Value, y: Any) -> Value:
    def stand_in(operand: Any) -> Any:
        if not isinstance(operand, Value):
            return operand
        return torch.empty(operand.shape, dtype=getattr(torch, operand.dtype.name), device="meta")

    common = Result((), as_dtype(torch.result_type(stand_in(x), stand_in(y))))
    return build.compare(relation, *(common.operand(as_value(z).to(common.dtype)) for z in (x, y)))


for _op in _ARITHMETIC:
    rule(_op)(partial(_arithmetic, _op))
for _op in _TESTS:
    rule(_op)(partial(_test, _op))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    rule(getattr(aten, _name).Tensor, getattr(aten, _name).Scalar)(partial(_compare, _name))


@rule(aten.where.self)
def _where(result: Result, condition: Value, x: Value, y: Value) -> Value:
    return tl.where(condition, x.to(result.dtype), y.to(result.dtype))


# Making and moving.


@rule(aten._to_copy, aten.clone, aten.lift_fresh_copy, prims.convert_element_type)
def _copy(_: Result, x: Value, *__: Any, **___: Any) -> Value:
    return x


@rule(aten.copy.default, aten.fill, aten.full.default, aten.full_like)
def _overwrite(_: Result, __: Any, source: Any, *___: Any, **____: Any) -> Value:
    return as_value(source)


@rule(aten.scalar_tensor)
def _scalar(_: Result, number: float, **__: Any) -> Value:
    return as_value(number)


@rule(aten.arange.start_step)
def _arange(result: Result, start: float, _: float, step: float = 1, **__: Any) -> Value:
    counts = shapes.iota(result.shape[0])
    return (counts.to(dtypes.float64) if result.dtype.is_float else counts) * step + start


@rule(prims.iota)
def _iota(_: Result, length: int, *, start: int, step: int, **__: Any) -> Value:
    return shapes.iota(length) * step + start


def _along(axis: int, x: Value, entry: slice) -> Value:
    return arrays.subscript(x, (*[slice(None)] * (axis % x.ndim), entry))


@rule(aten.flip)
def _flip(_: Result, x: Value, axes: Sequence[int]) -> Value:
    return reduce(lambda y, axis: _along(axis, y, slice(None, None, -1)), axes if x.ndim else (), x)


@rule(aten.cat.default)
def _concatenate(result: Result, pieces: Sequence[Value], axis: int = 0) -> Value:
    pieces = [piece.to(result.dtype) for piece in pieces if piece.ndim == len(result.shape)]
    return arrays.concatenate(pieces, axis % len(result.shape))


@rule(aten.constant_pad_nd)
def _pad(_: Result, x: Value, amounts: Sequence[int], filler: float = 0) -> Value:
    for number, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        axis = x.ndim - 1 - number
        x = _along(axis, x, slice(max(-before, 0), x.shape[axis] + min(after, 0)))
        sizes = ((*x.shape[:axis], max(n, 0), *x.shape[axis + 1 :]) for n in (before, after))
        first, last = (tl.full(shape, filler, x.dtype) for shape in sizes)
        x = arrays.concatenate([first, x, last], axis)
    return x


@rule(aten.slice_scatter)
def _replace_slice(
    _: Result,
    x: Value,
    part: Value,
    axis: int = 0,
    start: Any = None,
    stop: Any = None,
    step: int = 1,
) -> Value:
    if step != 1:
        raise Error("its slice has a step")
    start = slice(start, stop).indices(x.shape[axis])[0]
    before, after = slice(start), slice(start + part.shape[axis], None)
    pieces = [_along(axis, x, before), part.to(x.dtype), _along(axis, x, after)]
    return arrays.concatenate(pieces, axis % x.ndim)


@rule(aten.embedding.default)
def _embedding(_: Result, table: Value, rows: Value, *__: Any) -> Value:
    return arrays.index(table, {0: rows}, wraps=False)


@rule(aten.index.Tensor)
def _index(_: Result, x: Value, indices: Sequence[Value | None]) -> Value:
    return arrays.index(x, {axis: pick for axis, pick in enumerate(indices) if pick is not None})


@rule(aten.index_select.default)
def _index_select(result: Result, x: Value, axis: int, picks: Value) -> Value:
    picked = arrays.index(_ranked(x), {axis % x.ndim: picks}, wraps=False)
    return shapes.reshape(picked, result.shape)


@rule(aten.gather.default)
def _gather(_: Result, x: Value, axis: int, picks: Value, **__: Any) -> Value:
    return arrays.gather(_ranked(x), _ranked(picks), axis % x.ndim)


@rule(aten.scatter.value)
def _scatter(result: Result, x: Value, axis: int, picks: Value, filler: float) -> Value:
    axis %= _ranked(x).ndim
    if picks.shape != (*x.shape[:axis], 1, *x.shape[axis + 1 :]):
        raise Error("it does not write exactly one element of each row")
    build.require((picks >= 0) & (picks < x.shape[axis]), "an index of a scatter is out of range")
    return tl.where(shapes.positions(x.sizes, axis) == picks, tl.cast(filler, result.dtype), x)


def _ranked(x: Value) -> Value:
    if not x.ndim:
        raise Error("it indexes a tensor of rank 0")
    return x


# Reductions.


def _axes(x: Value, axes: int | Sequence[int] | None) -> Any:
    return None if not x.ndim or axes in (None, [], ()) else axes


def _reduction(
    function: Callable[..., Any],
    result: Result,
    x: Value,
    dim: Any = None,
    keepdim: bool = False,
    dtype: object = None,
) -> Any:
    is_summed = function in (tl.sum, tl.prod, tl.mean)
    return function(result.operand(x) if is_summed else x, _axes(x, dim), keep_dims=keepdim)


_REDUCTIONS: dict[Callable[..., Any], Sequence[Any]] = {
    tl.sum: (aten.sum.default, aten.sum.dim_IntList),
    tl.prod: (aten.prod.default, aten.prod.dim_int),
    tl.mean: (aten.mean.default, aten.mean.dim),
    tl.max: (aten.amax.default, aten.max.default),
    tl.min: (aten.amin.default, aten.min.default),
    tl.any: (aten.any.default, aten.any.dim),
    tl.argmax: (aten.argmax.default,),
    tl.argmin: (aten.argmin.default,),
    partial(tl.max, return_indices=True): (aten.max.dim,),
    partial(tl.min, return_indices=True): (aten.min.dim,),
}
for _function, _ops in _REDUCTIONS.items():
    rule(*_ops)(partial(_reduction, _function))


@rule(aten.var.correction, aten.var_mean.correction)
def _moments(
    result: Result, x: Value, dim: Any = None, *, correction: Any = None, keepdim: bool = False
) -> tuple[Value, Value]:
    x, axes = result.operand(x), _axes(x, dim)
    mean = tl.mean(x, axes, keep_dims=True)
    distance, count = x - mean, math.prod(x.shape) // max(math.prod(mean.shape), 1)
    freedom = max(count - (1 if correction is None else correction), 0)
    variance = tl.sum(distance * distance, axes, keepdim) / freedom
    return variance, shapes.reshape(mean, variance.sizes)


@rule(aten._softmax)
def _softmax(result: Result, x: Value, axis: int, _: bool) -> Value:
    return tl.softmax(result.operand(x), axis=axis if x.ndim else ())


@rule(aten._log_softmax)
def _log_softmax(result: Result, x: Value, axis: int, _: bool) -> Any:
    x, axes = result.operand(x), _axes(x, axis)
    shifted = x - tl.max(x, axes, keep_dims=True)
    return shifted - tl.log(tl.sum(tl.exp(shifted), axes, keep_dims=True))


def _scan(function: Callable[..., Value], result: Result, x: Value, axis: int, **_: Any) -> Value:
    return function(result.operand(x), axis) if x.ndim else x


rule(aten.cumsum.default)(partial(_scan, tl.cumsum))
rule(aten.cumprod.default)(partial(_scan, tl.cumprod))


# Dots.


def _dot(x: Value, y: Value) -> Value:
    is_exact = torch.get_float32_matmul_precision() == "highest"
    return arrays.dot(x, y, None if is_exact else "tf32")


@rule(aten.mm.default, aten.bmm.default)
def _matmul(_: Result, x: Value, y: Value) -> Value:
    return _dot(x, y)


@rule(aten.addmm.default)
def _linear(
    result: Result, bias: Value, x: Value, y: Value, *, beta: float = 1, alpha: float = 1
) -> Value:
    product = _scaled(_dot(x, y), alpha)
    return product if beta == 0 else product + _scaled(result.operand(bias), beta)


def _attention(op: Any, result: Result, *args: Any, **options: Any) -> Value:
    options |= zip((argument.name for argument in op._schema.arguments), args, strict=False)
    q, k, v = options["query"], options["key"], options["value"]
    mask, scale = options.get("attn_mask", options.get("attn_bias")), options.get("scale")
    rows, columns = q.shape[-2], k.shape[-2]
    if options.get("dropout_p"):
        raise Error("it has dropout")
    if max(q.shape[-1], v.shape[-1]) > ONE_TILE or 0 in (*q.shape, columns):
        raise Error(f"its heads are empty, or longer than {ONE_TILE}")
    if options.get("is_causal") and rows != columns:
        raise Error("it is causal, with fewer or more queries than keys")

    def for_each_head(x: Value) -> Value:
        batch, heads, *rest = x.shape
        repeated = shapes.broadcast_to(
            shapes.unsqueeze(x, 2), (batch, heads, q.shape[1] // heads, *rest)
        )
        return shapes.reshape(repeated, (batch, q.shape[1], *rest))

    scores = _dot(q, for_each_head(k).T) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = scores + result.operand(mask)
    if options.get("is_causal"):
        scores = tl.where(
            shapes.positions(scores.sizes, 2) >= shapes.iota(columns), scores, -math.inf
        )
    if mask is None:
        return _dot(tl.softmax(scores, axis=-1).to(v.dtype), for_each_head(v))
    # A row that is masked wholly gives zeros.
    peak = tl.max(scores, -1, keep_dims=True)
    weights = tl.exp(scores - tl.where(peak == -math.inf, 0, peak))
    total = tl.sum(weights, -1, keep_dims=True)
    return _dot((weights / tl.where(total == 0, 1, total)).to(v.dtype), for_each_head(v))


for _name in (
    "cudnn_attention",
    "efficient_attention",
    "flash_attention",
    "flash_attention_for_cpu",
):
    _op = getattr(aten, f"_scaled_dot_product_{_name}").default
    rule(_op)(partial(_attention, _op))


# Jagged arrays. Both ops take the offsets of nested ragged axes, outermost first.


@rule(aten._jagged_to_padded_dense_forward)
def _to_padded(
    _: Result,
    values: Value,
    offsets: Sequence[Value],
    max_lengths: Sequence[int],
    padding_value: float = 0,
) -> Value:
    for starts, length in reversed([*zip(offsets, max_lengths, strict=True)]):
        values = ragged.to_padded(values, starts, None, 1, length, padding_value)
    return values


@rule(aten._padded_dense_to_jagged_forward)
def _from_padded(
    result: Result, dense: Value, offsets: Sequence[Value], *_: Any, **__: Any
) -> Value:
    totals = [*(starts.shape[0] - 1 for starts in offsets[1:]), result.shape[0]]
    for starts, total in zip(offsets, totals, strict=True):
        dense = ragged.from_padded(dense, starts, total)
    return dense
