"""Comparing derived gradients with those of the same math in PyTorch, in float64."""

import torch

import tilewright as tw
from tilewright.passes.differentiate.plans import Chunks, Launch

TOLERANCES = {torch.float64: 1e-10, torch.float32: 3e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
"""Relative to the largest element."""


def device_of(backend):
    return "cuda" if backend.is_gpu else "cpu"


def normal(*shapes, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(shape, generator=generator, dtype=torch.float64) for shape in shapes]


def arguments(shapes):
    """A normal tensor for each tuple, and anything else as it is."""
    drawn = iter(normal(*(shape for shape in shapes if isinstance(shape, tuple))))
    return [next(drawn) if isinstance(shape, tuple) else shape for shape in shapes]


def gradients(function, args, device, dtype, precision, order):
    """The results and their gradients, and for `order` 2 the gradients of those."""

    def moved(x):
        is_float = isinstance(x, torch.Tensor) and x.is_floating_point()
        x = x.detach().to(dtype).to(precision) if is_float else x
        return x.to(device) if isinstance(x, torch.Tensor) else x

    args = [*map(moved, args)]
    leaves = [x.requires_grad_() for x in args if torch.is_tensor(x) and x.is_floating_point()]
    results = function(*args)
    found = outputs = list(results) if isinstance(results, tuple) else [results]
    for level in range(1, order + 1):
        seeds = normal(*(y.shape for y in outputs), seed=level)
        pairs = [(y, moved(dy).to(y.dtype)) for y, dy in zip(outputs, seeds) if y.requires_grad]  # noqa: B905
        outputs = [None] * len(leaves)
        if pairs:
            ys, dys = zip(*pairs, strict=True)
            outputs = torch.autograd.grad(
                ys, leaves, dys, create_graph=level < order, allow_unused=True
            )
        pairs = zip(outputs, leaves, strict=True)
        outputs = [torch.zeros_like(x) if dx is None else dx for dx, x in pairs]
        found = [*found, *outputs]
    return [x.detach().cpu().double() for x in found]


def compare(ours, theirs, *args, device="cpu", dtype=torch.float64, order=1, tolerance=None):
    found = gradients(ours, args, device, dtype, dtype, order)
    expected = gradients(theirs, args, "cpu", dtype, torch.float64, order)
    for number, (actual, wanted) in enumerate(zip(found, expected, strict=True)):
        finite = wanted[wanted.isfinite()]
        scale = max(finite.abs().max().item() if len(finite) else 0, 1e-2)
        torch.testing.assert_close(
            *(actual, wanted),
            rtol=0,
            atol=(tolerance or TOLERANCES[dtype]) * scale,
            equal_nan=True,
            msg=lambda text, number=number: f"result or gradient {number}: {text}",
        )


def derivative_of(kernel):
    """Of its latest call."""
    return [*kernel._nodes.values()][-1].rule.recording.derivative


def backward_kernels(kernel):
    steps = derivative_of(kernel).backward
    launches = [x for s in steps for x in (s.launches if isinstance(s, Chunks) else [s])]
    return [launch.text for launch in launches if isinstance(launch, Launch)]


def saved_by(function, *args):
    """The tensors that autograd keeps for a call."""
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        function(*args)
    return saved


def lowered(expression, body):
    """On the CPU it runs tiled and scheduled, and so do the kernels of its backward."""
    return tw.kernel(expression)(body).configure(interpret="lowered")
