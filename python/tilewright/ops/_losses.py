"""Cross-entropy. One kernel gives each sample's loss, and a second may add them up."""

from typing import Any

import tilewright as tw
import tilewright.language as tl
from tilewright.ops._autocast import result_type
from tilewright.ops._common import (
    Array,
    Tile,
    check_choice,
    check_floats,
    check_fraction,
    expanded,
    wide,
)
from tilewright.ops._mistakes import explained


def _at(values: Tile, target: Tile) -> Tile:
    """An ignored target may be any number."""
    is_class = (target >= 0) & (target < tl.size("c"))
    return tl.sum(tl.gather(values, tl.where(is_class, target, 0)[None], 0), 0)


def _weight_of(target: Tile, weight: Tile) -> Tile:
    return 1 if weight is None else _at(weight, target)


def _normalizer(x: Tile) -> tuple[Tile, Tile]:
    """The log-sum-exp in two parts, since a huge logit would swallow the second."""
    top = tl.max(x := wide(x), 0)
    return top, tl.log(tl.sum(tl.exp(x - top), 0))


def _surprise(x: Tile, top: Tile, rest: Tile) -> Tile:
    return (top - wide(x)) + rest


@tw.kernel("b... [c] d..., b... d..., [c] -> b... d..., b... d..., b... d..., b... d...")
def _losses(
    x: Tile, target: Tile, weight: Tile, *, ignored: int, smoothing: float | None
) -> tuple[Tile, ...]:
    """Also how much each sample counts for in a mean, and its normalizer."""
    check_floats(x, "input")
    assert isinstance(ignored, int), "ignore_index must be an integer"
    assert target.dtype.is_integer, "target must hold class numbers, or have the shape of input"
    counts = target != ignored
    assert not counts or 0 <= target < tl.size("c"), "a target is not the number of a class"
    normalizer, share = _normalizer(x), _weight_of(target, weight)
    loss = share * _surprise(_at(x, target), *normalizer)
    if smoothing is not None:
        every = _surprise(x, *normalizer)
        every = every if weight is None else every * weight
        loss = (1 - smoothing) * loss + smoothing * tl.mean(every, 0)
    results = tl.where(counts, loss, 0), tl.where(counts, share, 0), *normalizer
    return tuple(result.to(normalizer[0].dtype) for result in results)


@tw.kernel("b... d..., b... [c] d..., b... d..., [c], b... d..., b... d... -> b... [c] d...")
def _losses_backward(
    grad: Tile,
    x: Tile,
    target: Tile,
    weight: Tile,
    top: Tile,
    rest: Tile,
    *,
    ignored: int,
    smoothing: float | None,
) -> Tile:
    chances = tl.exp(-_surprise(x, top, rest))
    slope = (chances + tl.where(tl.index("c") == target, -1.0, 0.0)) * _weight_of(target, weight)
    if smoothing is not None:
        every = chances * tl.size("c") - 1 if weight is None else chances * tl.sum(weight) - weight
        slope = (1 - smoothing) * slope + smoothing / tl.size("c") * every
    return tl.where(target == ignored, 0, slope * grad).to(x.dtype)


@_losses.backward
def _(grad: Array, *others: Array, result: Any, **options: Any) -> Array:
    *_, x, target, weight = others
    return _losses_backward(grad, x, target, weight, *result[2:], **options)


_SOFT = "b... [c] d..., b... [c] d..., [c]"


def _mass(target: Tile, weight: Tile, smoothing: float | None) -> Tile:
    """How much each class's log-probability counts for."""
    assert target.dtype.is_float, "a target with the shape of input must hold probabilities"
    mass = wide(target)
    mass = mass if smoothing is None else (1 - smoothing) * mass + smoothing / tl.size("c")
    return mass if weight is None else mass * weight


@tw.kernel(f"{_SOFT} -> b... d...")
def _soft_losses(x: Tile, target: Tile, weight: Tile, *, smoothing: float | None) -> Tile:
    check_floats(x, "input")
    loss = tl.sum(_surprise(x, *_normalizer(x)) * _mass(target, weight, smoothing), 0)
    return loss.to(loss.dtype)


@tw.kernel(f"b... d..., {_SOFT} -> b... [c] d...")
def _soft_losses_backward(
    grad: Tile, x: Tile, target: Tile, weight: Tile, *, smoothing: float | None, to_target: bool
) -> Tile:
    surprise = _surprise(x, *_normalizer(x))
    if to_target:
        slope = surprise if smoothing is None else surprise * (1 - smoothing)
        return (grad * (slope if weight is None else slope * weight)).to(target.dtype)
    mass = _mass(target, weight, smoothing)
    return (grad * (tl.exp(-surprise) * tl.sum(mass, 0) - mass)).to(x.dtype)


@_soft_losses.backward
def _(grad: Array, *inputs: Array, **options: Any) -> tuple[Array, ...]:
    return tuple(
        _soft_losses_backward(grad, *inputs, **options, to_target=side) if x.requires_grad else None
        for x, side in zip(inputs, (False, True), strict=False)
    )


@tw.kernel("[b...] ->")
def _mean(losses: Tile) -> Tile:
    return tl.mean(losses)


_mean.backward(lambda grad, x: expanded(grad.to(x.dtype) / x.numel(), x.shape, "the gradient"))


@tw.kernel("[b...], [b...] ->")
def _total(losses: Tile, shares: Tile) -> Tile:
    return tl.sum(losses) if shares is None else tl.sum(losses) / tl.sum(shares)


@tw.kernel(", [b...] ->")
def _per_share(grad: Tile, shares: Tile) -> Tile:
    return grad / tl.sum(shares)


@_total.backward
def _(grad: Array, losses: Array, shares: Array) -> tuple[Array, None]:
    each = grad if shares is None else _per_share(grad, shares)
    return expanded(each, losses.shape, "the gradient"), None


@tw.kernel("... -> ...")
def _copy(x: Tile) -> Tile:
    return x


_copy.backward(lambda grad: grad)


@explained
def cross_entropy(
    input: Array,
    target: Array,
    weight: Array = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Array:
    """`-log_softmax(input)` at the classes in `target`, or weighted by its probabilities.

    The classes are axis 1, or the only one.
    """
    check_choice(reduction, ("none", "mean", "sum"), "reduction")
    check_fraction(label_smoothing, "label_smoothing")
    if size_average is not None or reduce is not None:
        reduction = "none" if reduce is False else "sum" if size_average is False else "mean"
    options = {"d": tuple(input.shape[2:]), "smoothing": label_smoothing or None}
    if target.shape == input.shape:
        losses, shares = _soft_losses(input, target, weight, **options), None
    elif target.ndim == input.ndim - 1:
        losses, shares, *_ = _losses(input, target, weight, ignored=ignore_index, **options)
    else:
        raise tw.Error("target must have the shape of input, or that shape without the classes")
    dtype = result_type("nll_loss", input, otherwise=input.dtype)
    if reduction == "none":
        return _copy(losses, out_dtype=dtype)
    if reduction == "mean" and shares is None:
        return _mean(losses, out_dtype=dtype)
    return _total(losses, shares if reduction == "mean" else None, out_dtype=dtype)
