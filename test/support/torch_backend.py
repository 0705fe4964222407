"""What the tests of `torch.compile(backend="tilewright")` share."""

import torch

from tilewright import pytorch


def fresh_device(backend):
    torch.manual_seed(0)
    torch.compiler.reset()
    return "cuda" if backend.is_gpu else "cpu"


def compiled(function, **options):
    return torch.compile(function, backend="tilewright", fullgraph=True, **options)


def check(function, *args, **tolerances):
    """Compare results and their strides, and give the report."""
    results, expected = compiled(function)(*args), function(*args)
    torch.testing.assert_close(results, expected, equal_nan=True, check_stride=True, **tolerances)
    return pytorch.reports()[-1]


def left_to_pytorch(report):
    return {op.removeprefix("aten."): why for op, why in report.in_pytorch}


def check_gradients(function, *args, reference=None, **tolerances):
    """Compare results, their strides and gradients. Gives the forward and the backward report."""
    inputs, found = [x for x in args if getattr(x, "requires_grad", False)], []
    for y in (compiled(function)(*args), (reference or function)(*args)):
        weights = torch.linspace(-1, 2, y.numel(), device=y.device).view(y.shape).to(y.dtype)
        found.append((y, torch.autograd.grad(y, inputs, weights)))
    torch.testing.assert_close(found[0][0], found[1][0], check_stride=True, **tolerances)
    torch.testing.assert_close(found[0][1], found[1][1], **tolerances)
    return pytorch.reports()[-2:]


def reports_since(earlier):
    return [r for r in pytorch.reports() if not any(r is other for other in earlier)]
