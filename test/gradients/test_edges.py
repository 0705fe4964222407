"""Gradients at ties, at zeros, of empty rows and of long axes that do not stream."""

import pytest
import torch

import tilewright as tw
import tilewright.language as tl
from support.gradients import compare, device_of, lowered, normal, saved_by
from tilewright import ein


@pytest.mark.parametrize(
    ("body", "reference"),
    [
        (lambda x: tl.std(x, 1), lambda x: x.std(1, correction=0)),
        (lambda x: tl.sqrt(tl.var(x, 1)), lambda x: x.var(1, correction=0).sqrt()),
        (lambda x: tl.sqrt(tl.sum(x * x, 1)), lambda x: (x * x).sum(1).sqrt()),
    ],
)
def test_the_spread_of_a_constant_row(body, reference, backend):
    x = torch.tensor([[2.0, 2, 2, 2], [0, 0, 0, 0], [1, 2, 4, 3]])
    compare(tw.kernel("m [n] -> m")(body), reference, x, device=device_of(backend))


def test_logaddexp_is_smooth_at_a_tie():
    x, y = torch.tensor([[1.0, 0, -3, 2], [1, 0, 4, -1]])
    compare(lambda x, y: ein.logaddexp("n, n -> n", x, y), torch.logaddexp, x, y, order=2)


@pytest.mark.costly
@pytest.mark.parametrize(
    "body", [lambda x, w: (x - x.mean(0)) * w + x.cumsum(0), lambda x, w: x - x.mean(0) * w]
)
def test_an_empty_row_adds_nothing_though_its_mean_is_nan(body):
    kernel = tw.kernel("b... [n] d, d -> b... [n] d")(lambda x, w: body(x, w))
    offsets = torch.tensor([0, 3, 3, 5])

    def theirs(x, w):
        return torch.cat([body(row, w) for row in x.split([3, 2])])

    arrays = normal((5, 2), (2,))
    compare(lambda x, w: kernel(tw.Jagged(x, offsets), w).values, theirs, *arrays, order=2)


def test_a_long_computed_tile_is_flipped_back(backend):
    kernel = lowered("m [n] -> m [n]", lambda x: tl.flip(tl.cumsum(x, 1), 1))
    options = {"device": device_of(backend), "dtype": torch.float32}
    compare(kernel, lambda x: x.cumsum(1).flip(1), *normal((2, 700)), **options)


def test_a_backward_that_is_refused_says_so():
    kernel = lowered("m [n], m [n] -> m [n]", lambda x, at: tl.gather(tl.cumsum(x, 1), at, 1))
    y = kernel(torch.ones(1, 700, requires_grad=True), torch.zeros(1, 700, dtype=torch.int32))
    with pytest.raises(tw.Error, match=r"(?s)in the derived backward.*kernel\.backward"):
        y.sum().backward()


@pytest.mark.costly
@pytest.mark.parametrize(
    ("is_kept", "count"),
    [
        (lambda p: p - tl.min(p, 1)[:, None] > 0, 36),
        (lambda p: p - tl.topk(p, 3)[:, 2:] >= 0, 3),
        (lambda p: tl.floor(p - tl.topk(p, 3)[:, 2:]) > -0.5, 3),
    ],
)
def test_an_element_is_found_again_however_it_is_compared(is_kept, count, backend):
    def body(x):
        p = tl.softmax(x, 1)
        return tl.where(is_kept(p), p, 0)

    def theirs(x):
        return x.softmax(1) * (x >= x.topk(count)[0][:, -1:])

    kernel = lowered("m [n] -> m [n]", body)
    compare(kernel, theirs, *normal((24, 37)), device=device_of(backend), dtype=torch.float32)


def test_a_mean_that_is_compared_with_what_was_loaded_is_still_saved():
    kernel = tw.kernel("m [n] -> m [n]")(lambda x: tl.maximum(x - tl.mean(x, 1)[:, None], 0))
    assert (3,) in [x.shape for x in saved_by(kernel, torch.ones(3, 5, requires_grad=True))]
