"""Comparing an op, and its gradients, with PyTorch's in float64."""

import pytest
import torch

import tilewright as tw
from support.arrays import clone
from support.stages import check_every_pass
from tilewright.runtime.passed import Passed

TOLERANCES = {torch.float64: 1e-12, torch.float32: 2e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}


def is_float(value):
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def assert_close(found, expected, dtype):
    assert found.dtype == dtype
    finite = expected[expected.isfinite()]
    scale, tolerance = finite.abs().max().item() if len(finite) else 0, TOLERANCES[dtype]
    torch.testing.assert_close(
        found.double().cpu(), expected, rtol=tolerance, atol=tolerance * scale, equal_nan=True
    )


@pytest.fixture
def device(backend):
    return "cuda" if backend.is_gpu else "cpu"


@pytest.fixture
def compare(device):
    """Float tensors are rounded to `dtype`. Positional ones get gradients, if `gradients`."""
    torch.manual_seed(0)

    def compare(ours, theirs, *args, dtype=torch.float32, gradients=True, **kwargs):
        def run(function, device, precision):
            def move(x):
                x = x.to(dtype).to(precision) if is_float(x) else x
                return x.detach().to(device) if isinstance(x, torch.Tensor) else x

            moved = [move(x) for x in args]
            leaves = [x.requires_grad_() for x in moved if gradients and is_float(x)]
            result = function(*moved, **{name: move(x) for name, x in kwargs.items()})
            seed = torch.randn(result.shape, generator=torch.Generator().manual_seed(1))
            return result, *(torch.autograd.grad(result, leaves, move(seed)) if leaves else ())

        pairs = zip(run(ours, device, dtype), run(theirs, "cpu", torch.float64), strict=True)
        for found, expected in pairs:
            assert_close(found.detach(), expected.detach(), dtype)

    return compare


@pytest.fixture
def every_pass(device, monkeypatch):
    """In the interpreter, the kernels of an op must also survive each pass in small tiles."""
    miss = tw.Kernel._miss

    def checking(kernel, /, *args, **kwargs):
        tensors = [x for x in args if isinstance(x, torch.Tensor)]
        if not (torch.is_grad_enabled() and any(x.requires_grad for x in tensors)):
            arrays = [x.detach().numpy() if isinstance(x, torch.Tensor) else x for x in args]
            names = kernel._call(Passed.of(arrays, kwargs)).kernel.profile.tile_names
            edges = [name for name in names if "(" not in name]  # A box follows from its edges.
            small = kernel.configure(tiles=dict.fromkeys(edges, 4 if "q" in edges else 16))
            check_every_pass(*small._specialize(*clone(arrays), **kwargs))
        return miss(kernel, *args, **kwargs)

    if device == "cpu":
        monkeypatch.setattr(tw.Kernel, "_miss", checking)
