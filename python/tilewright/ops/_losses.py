"""Cross-entropy. One kernel gives each sample's loss, and a second may add them up."""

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
from tilewright.ops._titles import titled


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


@titled("cross_entropy")
@tw.kernel("b... [c] d..., b... d..., [c] -> b... d..., b... d...")
def _losses(
    x: Tile, target: Tile, weight: Tile, *, ignored: int, smoothing: float | None
) -> tuple[Tile, ...]:
    """Also how much each sample counts for in a mean."""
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
    results = tl.where(counts, loss, 0), tl.where(counts, share, 0)
    return tuple(result.to(normalizer[0].dtype) for result in results)


def _mass(target: Tile, weight: Tile, smoothing: float | None) -> Tile:
    """How much each class's log-probability counts for."""
    assert target.dtype.is_float, "a target with the shape of input must hold probabilities"
    mass = wide(target)
    mass = mass if smoothing is None else (1 - smoothing) * mass + smoothing / tl.size("c")
    return mass if weight is None else mass * weight


@titled("cross_entropy")
@tw.kernel("b... [c] d..., b... [c] d..., [c] -> b... d...")
def _soft_losses(x: Tile, target: Tile, weight: Tile, *, smoothing: float | None) -> Tile:
    check_floats(x, "input")
    loss = tl.sum(_surprise(x, *_normalizer(x)) * _mass(target, weight, smoothing), 0)
    return loss.to(loss.dtype)


@titled("cross_entropy_mean")
@tw.kernel("[b...] ->")
def _mean(losses: Tile) -> Tile:
    return tl.mean(losses)


@titled("cross_entropy_total")
@tw.kernel("[b...], [b...] ->")
def _total(losses: Tile, shares: Tile) -> Tile:
    return tl.sum(losses) if shares is None else tl.sum(losses) / tl.sum(shares)


@titled("cross_entropy_total_backward")
@tw.kernel(", [b...] ->")
def _per_share(grad: Tile, shares: Tile) -> Tile:
    return grad / tl.sum(shares)


@_total.backward
def _(grad: Array, losses: Array, shares: Array) -> tuple[Array, None]:
    """A view of one number, where a derived one would take another launch to spread it."""
    each = grad.to(losses.dtype) if shares is None else _per_share(grad, shares)
    return expanded(each, losses.shape, "the gradient"), None


@tw.kernel("... -> ...")
def _copy(x: Tile) -> Tile:
    return x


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
        losses, shares = _losses(input, target, weight, ignored=ignore_index, **options)
    else:
        raise tw.Error("target must have the shape of input, or that shape without the classes")
    dtype = result_type("nll_loss", input, otherwise=input.dtype)
    if reduction == "none":
        return _copy(losses, out_dtype=dtype)
    if reduction == "mean" and shares is None:
        return _mean(losses, out_dtype=dtype)
    return _total(losses, shares if reduction == "mean" else None, out_dtype=dtype)
