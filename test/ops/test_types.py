"""The type of a result is PyTorch's, and what PyTorch refuses to cut is refused."""

import itertools

import numpy as np
import pytest
import torch

import tilewright as tw
from tilewright import ops

TYPES = [torch.bool, torch.uint8, torch.int8, torch.int64, torch.float16, torch.float32]


def agrees(*args, **kwargs):
    try:
        expected = torch.add(*args, **kwargs).clone()
    except RuntimeError:
        with pytest.raises(tw.Error, match=r"must be an integer|cannot be stored"):
            ops.add(*args, **kwargs)
    else:
        if "out" in kwargs:
            kwargs["out"].zero_()
        torch.testing.assert_close(ops.add(*args, **kwargs), expected)


@pytest.mark.costly
@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("alpha", [1, 0, 100, 0.5])
def test_a_sum_of_any_two_types(device, dtype, alpha):
    x, y = torch.tensor([[0, 0, 1, 100], [0, 1, 0, 100]], device=device)
    for other in TYPES:
        agrees(x.to(dtype), y.to(other), alpha=alpha)
        agrees(x.to(dtype), y[-1].to(other), alpha=alpha)
    for number in (True, 2, -1, 2.5):
        agrees(x.to(dtype), number, alpha=alpha)


def test_the_output_of_a_sum(device):
    x = torch.tensor([0, 1, 100], device=device)
    for dtype, wanted in itertools.product(TYPES, TYPES):
        agrees(x.to(dtype), x.to(dtype), out=torch.empty_like(x, dtype=wanted))
    agrees(x, 0.5, out=torch.empty_like(x))
    agrees(x, x.float(), out=torch.empty_like(x))


def test_numpys_bools_add_up_to_bools():
    x, y = np.array([[0, 0, 1, 1], [0, 1, 0, 1]], bool)
    np.testing.assert_array_equal(ops.add(x, y), x + y, strict=True)


@pytest.mark.parametrize(
    ("op", "count", "shape"), [(ops.mm, 2, (2, 2)), (ops.bmm, 2, (1, 2, 2)), (ops.addmm, 3, (2, 2))]
)
@pytest.mark.parametrize(("dtype", "wanted"), [("float32", "int32"), ("int32", "bool")])
def test_a_product_is_not_cut_to_fit_its_output(op, count, shape, dtype, wanted):
    out = np.zeros(shape, wanted)
    with pytest.raises(tw.Error, match=f"cannot be stored as {wanted}") as caught:
        op(*[np.ones(shape, dtype)] * count, out=out)
    assert caught.value.spans[0].file == __file__
    assert not out.any()


@pytest.mark.parametrize("name", ["alpha", "beta"])
def test_a_product_of_integers_takes_no_fraction(name):
    x = np.ones((2, 2), np.int32)
    with pytest.raises(tw.Error, match=f"{name} must be an integer"):
        ops.addmm(x, x, x, **{name: 0.5})
