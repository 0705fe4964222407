"""Rows of the table again, one step off it: other layouts, types, aspect ratios and odd sizes."""

from dataclasses import replace

import dense_rows
import scan_rows
import torch
import window_rows
from rows import group_of

FREE_SIZES = {
    "add": ((0,), (1,)),
    "softmax/4096": ((0,), (1,)),
    "layer_norm": ((0,), (1,)),
    "column_sums": ((0,), (1,)),
    "cross_entropy": ((0,), (1,)),
    "cumsum/64x128256": ((0,), (1,)),
    "matmul/4096": ((0,), (2,)),
    "attention/64": ((3,), (4,)),
    "sweep/conv2d-last/resnet-3x3-28": ((0,), (1,)),
    "windows/depthwise-last": ((0,), (1, 2)),
    "windows/max_pool2d-last": ((0,), (1,)),
    "backward/softmax": ((0,), (1,)),
    "backward/layer_norm": ((0,), (1,)),
}
"""For each row to vary, two groups of its sizes that can change on their own."""

ASPECT = 32
WRONG_IF_UNALIGNED = "attention", "windows/depthwise"
"""PyTorch 2.11 gives such arrays to cuDNN, which then errs or faults."""


def reordered(x):
    """With its two densest axes swapped in memory."""
    if x.ndim < 2:
        return x
    order = sorted(range(x.ndim), key=x.stride, reverse=True)
    order[-2:] = order[-1], order[-2]
    return torch.empty_permuted(x.shape, order, dtype=x.dtype, device=x.device).copy_(x)


def unaligned(x):
    """One element into its storage."""
    return x.new_empty(x.numel() + 1)[1:].as_strided(x.shape, x.stride()).copy_(x)


def strided(x):
    """Every other element of a longer array."""
    return x.new_empty(2 * x.numel()).as_strided(x.shape, [2 * n for n in x.stride()]).copy_(x)


def retyped(x):
    return x.to(torch.bfloat16 if x.dtype == torch.float32 else torch.float32)


def with_arrays(row, change):
    def inputs(*sizes):
        return tuple(change(x) if x.is_floating_point() else x for x in row.inputs(*sizes))

    return replace(row, inputs=inputs)


def with_sizes(row, first, second):
    """`first` and `second` change the sizes of the two groups."""
    groups = zip(FREE_SIZES[row.name], (first, second), strict=True)
    changes = {at: change for group, change in groups for at in group}
    return replace(row, sizes=tuple(changes.get(at, int)(n) for at, n in enumerate(row.sizes)))


def longer(size):
    return size * ASPECT


def shorter(size):
    return max(size // ASPECT, 1)


def variations(row):
    found = {f.__name__: with_arrays(row, f) for f in (reordered, unaligned, strided, retyped)}
    found["tall"] = with_sizes(row, longer, shorter)
    found["wide"] = with_sizes(row, shorter, longer)
    found["odd"] = with_sizes(row, lambda size: size - 1, lambda size: size + 1)
    # PyTorch's own choice of a kernel takes any input, which one that a row names may not.
    eager = {"eager": row.baselines.get("eager", row.reference)}
    baselines = {name: f for name, f in row.baselines.items() if group_of(name) == "compile"}
    stem = row.name.removeprefix("sweep/").removeprefix("windows/").replace("/", "-")
    peers = dict.fromkeys(found, eager | baselines)
    if row.name.startswith(WRONG_IF_UNALIGNED):
        peers["unaligned"] = {}
    return [
        replace(varied, name=f"cliffs/{stem}/{name}", target=None, baselines=peers[name])
        for name, varied in found.items()
    ]


ROWS = [
    varied
    for module in (dense_rows, scan_rows, window_rows)
    for row in module.ROWS
    if row.name in FREE_SIZES
    for varied in variations(row)
]
