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
