"""Convolutions and pools of real models in bf16, channels-last and channels-first."""

import math
from dataclasses import replace

import torch
from dense_rows import backward
from rows import Row, gallery, random
from torch.nn import functional

from tilewright import ops

LAYOUTS = {"last": lambda x: x.movedim(1, -1).contiguous().movedim(-1, 1), "first": torch.clone}

LAYERS = {
    "resnet-stem": (64, 3, 64, 224, 7, 2),
    "resnet-1x1-56": (64, 64, 256, 56, 1, 1),
    "resnet-1x1-14": (64, 1024, 256, 14, 1, 1),
    "resnet-1x1-28-strided": (64, 512, 1024, 28, 1, 2),
    "resnet-3x3-56": (64, 64, 64, 56, 3, 1),
    "resnet-3x3-28": (64, 128, 128, 28, 3, 1),
    "resnet-3x3-14": (64, 256, 256, 14, 3, 1),
    "resnet-3x3-7": (64, 512, 512, 7, 3, 1),
    "resnet-3x3-56-strided": (64, 128, 128, 56, 3, 2),
    "unet-3x3-64": (8, 320, 320, 64, 3, 1),
    "unet-3x3-32": (8, 640, 640, 32, 3, 1),
    "unet-3x3-16": (8, 1280, 1280, 16, 3, 1),
}
"""Of ResNet-50 and of Stable Diffusion: the batch, channels, filters, side, window and stride."""


def array(layout, *shape, scale=1.0):
    return LAYOUTS[layout](random(*shape, dtype=torch.bfloat16, scale=scale))


def row(name, target, sizes, inputs, function, operations=None):
    """`function` takes a library, ours or PyTorch's, and then the inputs."""

    def ours(*arguments):
        return function(ops, *arguments)

    def theirs(*arguments):
        return function(functional, *arguments)

    baselines, precision = {"eager": theirs}, torch.float32
    return Row(
        name, target, sizes, inputs, ours, theirs, baselines, operations, precision=precision
    )


def convolution(name, target, layout, sizes, rank=2, is_depthwise=False):
    *sizes, window, stride = sizes

    def inputs(n, c, k, side):
        shape = 1 if is_depthwise else c, *[window] * rank
        weight = array(layout, k, *shape, scale=math.prod(shape) ** -0.5)
        return array(layout, n, c, *[side] * rank), weight

    def convolve(library, x, weight):
        options = stride, window // 2, 1, x.shape[1] // weight.shape[1]
        return getattr(library, f"conv{rank}d")(x, weight, None, *options)

    def operations(n, c, k, side):
        return 2 * n * c * k * (window * math.ceil(side / stride)) ** rank

    return row(name, target, tuple(sizes), inputs, convolve, None if is_depthwise else operations)


def pool(kind, target, layout):
    def reduce(library, x):
        return getattr(library, f"{kind}_pool2d")(x, 3, 2, 1)

    name, sizes = f"windows/{kind}_pool2d-{layout}", (64, 64, 112, 112)
    return row(name, target, sizes, lambda *shape: (array(layout, *shape),), reduce)


def from_gallery(model, kernel, **options):
    """The row `model`, with the gallery's kernel on the same channels-last arrays."""

    def ours(x, *weights):
        p, q = (math.ceil(side / options.get("stride", 1)) for side in x.shape[2:])
        weights = (w[:, 0].movedim(0, -1) if w.shape[1] == 1 else w.movedim(1, -1) for w in weights)
        function = getattr(gallery("windows"), kernel)
        return function(x.movedim(1, -1), *weights, p=p, q=q, **options).movedim(-1, 1)

    return replace(_BY_NAME[model], name=f"windows/gallery-{kernel}", ours=ours)


FORWARD = [
    row
    for layout in LAYOUTS
    for row in (
        *(convolution(f"sweep/conv2d-{layout}/{n}", 0.7, layout, s) for n, s in LAYERS.items()),
        convolution(f"windows/conv1d-{layout}", None, layout, (16, 1024, 1024, 3000, 3, 2), 1),
        convolution(f"windows/conv3d-{layout}", None, layout, (2, 64, 128, 48, 3, 1), 3),
        convolution(f"windows/depthwise-{layout}", 1.0, layout, (64, 192, 192, 28, 7, 1), 2, True),
        pool("max", 3.0 if layout == "last" else None, layout),
        pool("avg", None, layout),
    )
]
_BY_NAME = {row.name: row for row in FORWARD}

ROWS = [
    *FORWARD,
    from_gallery("sweep/conv2d-last/resnet-3x3-28", "conv2d", border=1, stride=1),
    from_gallery("windows/depthwise-last", "depthwise", border=3),
    from_gallery("windows/max_pool2d-last", "max_pool", window=3, stride=2),
    *(
        backward(_BY_NAME[f"sweep/conv2d-{layout}/resnet-{name}"], f"conv2d-{name}-{layout}", 2)
        for name in ("1x1-14", "3x3-28", "3x3-56-strided")
        for layout in LAYOUTS
    ),
    *(backward(_BY_NAME[f"windows/{n}-last"], f"{n}-last") for n in ("depthwise", "max_pool2d")),
]
