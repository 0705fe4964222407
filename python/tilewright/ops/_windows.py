"""What convolutions and pools share: where their windows lie, and how a kernel reads them."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import tilewright as tw
import tilewright.language as tl
from tilewright.ops._common import Array, Tile, integers, permuted, pytorch
from tilewright.ops._titles import titled

Sizes: TypeAlias = int | Sequence[int]
Slide: TypeAlias = tuple[int, int, int, int]
"""Along one axis, a window's taps, its stride, its dilation, and where the first one starts."""
Slides: TypeAlias = tuple[Slide, ...]

RANKS = 1, 2, 3
IMAGE, PIXELS, TAPS = "dhw", "opq", "trs"
"""The names of the axes of an input, of a result and of a window. Fewer axes take the last ones."""

UNROLLED_TAPS = 9


def kernels(title: str, expression: str, body: Callable[..., Any]) -> dict[int, tw.Kernel]:
    """For each rank, which fills in the title, with its axes in place of `H`, `P` and `R`."""

    def spelled(rank: int) -> str:
        names = (" ".join(axes[-rank:]) for axes in (IMAGE, PIXELS, TAPS))
        return expression.translate(dict(zip(map(ord, "HPR"), names, strict=True)))

    return {rank: titled(title.format(rank))(tw.kernel(spelled(rank))(body)) for rank in RANKS}


def named(axes: str, sizes: Sequence[int]) -> dict[str, int]:
    return {axes[at - len(sizes)]: size for at, size in enumerate(sizes)}


# In kernels. An image has its channels last, and its own axes right before them.


def positions(slides: Slides, taps: Sequence[Tile] | None = None) -> list[Tile]:
    """Where some taps of each window lie, along each axis. By default, all of them."""
    rank = len(slides)
    names = PIXELS[-rank:] + (TAPS[-rank:] if taps is None else "")
    grid = [tl.index(name)[(..., *[None] * (len(names) - at))] for at, name in enumerate(names, 1)]
    rows = zip(grid, grid[rank:] if taps is None else taps, slides, strict=False)
    return [p * stride + r * dilation + start for p, r, (_, stride, dilation, start) in rows]


def inside(image: Tile, places: Sequence[Tile]) -> Tile:
    found: Tile = True
    for at, size in zip(places, image.shape[-1 - len(places) :], strict=False):
        found &= (at >= 0) & (at < size)
    return found[..., None]


def read(image: Tile, places: Sequence[Tile], fill: float = 0) -> Tile:
    sizes = image.shape[-1 - len(places) :]
    nearest = [tl.clamp(at, 0, size - 1) for at, size in zip(places, sizes, strict=False)]
    return tl.where(inside(image, places), image[(..., *nearest, slice(None))], fill)


def over_taps(
    step: Callable[[Any, tuple[Tile, ...]], Any],
    state: Any,
    slides: Slides,
    lengths: Sequence[Tile] = (),
    taps: tuple[Tile, ...] = (),
) -> Any:
    """Take `state` through a step for each tap of a window, in row-major order.

    A loop whose bound is one of the run-time `lengths` stays a loop, which saves registers.
    """
    if not (left := [slide[0] for slide in slides[len(taps) :]]):
        return step(state, taps)
    bound = lengths[len(taps)] if lengths else left[0]
    for tap in tl.static_range(left[0]) if math.prod(left) <= UNROLLED_TAPS else range(bound):
        state = over_taps(step, state, slides, lengths, (*taps, tap))
    return state


# On the host. An image has the axes that PyTorch gives it.


def per_axis(value: Sizes, rank: int, name: str, least: int) -> tuple[int, ...]:
    sizes = integers(value, name)
    if len(sizes) not in (1, rank) or min(sizes) < least:
        count = "an integer" if rank == 1 else f"1 or {rank} integers"
        raise tw.Error(f"{name} must be {count} of at least {least}, not {value!r}")
    return sizes * (rank // len(sizes))


def geometry(
    x: Array,
    window: Sequence[int],
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    ceil: bool,
) -> tuple[list[int], Slides]:
    """The sizes of the result's own axes, and where its windows lie."""
    rank = len(window)
    strides, dilations = (
        per_axis(stride, rank, "stride", 1),
        per_axis(dilation, rank, "dilation", 1),
    )
    if padding == "same" and max(strides) > 1:
        raise tw.Error("padding='same' needs a stride of 1")
    pads = per_axis(0 if isinstance(padding, str) else padding, rank, "padding", 0)
    counts, slides = [], []
    for axis, size in enumerate(x.shape[2:]):
        taps, step = int(window[axis]), strides[axis]
        reach = dilations[axis] * (taps - 1)
        before, after = (reach // 2, reach - reach // 2) if padding == "same" else [pads[axis]] * 2
        count = (before + size + after - reach - 1 + ceil * (step - 1)) // step + 1
        if ceil and (count - 1) * step >= before + size:
            count -= 1  # That window would hold nothing of the image.
        if count < 1 or size < 1 or taps < 1:
            raise tw.Error(f"a window of {reach + 1} does not fit {before + size + after} pixels")
        counts.append(count)
        slides.append((taps, step, dilations[axis], -before))
    return counts, tuple(slides)


def new_image(like: Array, shape: Sequence[int]) -> Array:
    """Its slices can be written. One along a sharded axis of a `DTensor` would be a copy."""
    if not hasattr(like, "device_mesh"):
        return like.new_empty(shape)
    shards = pytorch().distributed.tensor
    by_example = [p if p.is_shard(0) else shards.Replicate() for p in like.placements]
    return shards.empty(
        shape, dtype=like.dtype, device_mesh=like.device_mesh, placements=by_example
    )


def phases(gradient: Array, slides: Slides) -> Iterator[tuple[Array, tuple[slice, ...], Slides]]:
    """Turn windows round, for the `gradient` of their image, which has its channels last.

    Pixels that are a stride apart are reached by the same taps, and so by a window over the result.
    This gives those pixels, their taps and that window. Pixels that no tap reaches become 0.
    """
    for starts in itertools.product(*[range(slide[1]) for slide in slides]):
        pixels, taps, turned = [], [], []
        for pixel, (size, stride, dilation, start) in zip(starts, slides, strict=True):
            gap = stride // math.gcd(stride, dilation)
            own = [r for r in range(size) if (pixel - start - r * dilation) % stride == 0]
            pixels.append(slice(pixel, None, stride))
            if own:
                taps.append(slice(own[0], size, gap))
                first = (pixel - start - own[0] * dilation) // stride
                turned.append((len(own), 1, -gap * dilation // stride, first))
        part = gradient[(..., *pixels, slice(None))]
        if len(taps) < len(slides):
            part.zero_()
        elif part.numel():
            yield part, tuple(taps), tuple(turned)


def is_channels_last(x: Array) -> bool:
    if not (isinstance(x, tl.tensor) or hasattr(x, "stride") or hasattr(x, "strides")):
        remedy = "write a kernel with a window, as in examples/gallery/windows.py"
        raise tw.Error("the convolutions and pools take no JAX arrays", remedy=remedy)
    if isinstance(x, tl.tensor) or x.shape[1] == 1 or math.prod(x.shape[2:]) == 1:
        return False
    _, channel, *pixels = x.stride() if hasattr(x, "stride") else x.strides
    steps = [step for step, size in zip(pixels, x.shape[2:], strict=True) if size > 1]
    return bool(0 < channel < min(steps, default=0))


def moved(x: Array, source: int, target: int) -> Array:
    order = [axis for axis in range(x.ndim) if axis != source % x.ndim]
    order.insert(target % x.ndim, source % x.ndim)
    return permuted(x, order)


def as_planes(x: Array, channels_last: bool) -> Array:
    """With the axes `n g H c`, where the channels are `c` if they lie last, and otherwise `g`."""
    return moved(x, 1, -1)[:, None] if channels_last else x[..., None]


def from_planes(x: Array, channels_last: bool) -> Array:
    return moved(x.squeeze(1), -1, 1) if channels_last else x.squeeze(-1)
