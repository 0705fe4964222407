"""`tw.vjp` on NumPy's arrays, and the gradients of fused functions, `ein` and the ops."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import tilewright as tw
import tilewright.language as tl
from support.gradients import arguments, compare, device_of, normal
from tilewright import ein, jagged, ops
from tilewright.passes import ElementwiseOp


@tw.kernel("m [n], [n] -> m [n], m")
def weighted(x, w, *, power: tl.constexpr = 1.0):
    return tl.softmax(x * w * power, 1), tl.sum(x * x, 1)


@tw.kernel("... -> ...")
def through(x):
    return tl.floor(x)


through.backward(lambda grad, x: grad)


class Rounded(ElementwiseOp):
    def expand(self, x):
        return tl.floor(x)

    def vjp(self, dy, y, x):
        return dy


rounded = tw.kernel("... -> ...")(lambda x: Rounded()(x))


@tw.fuse
def block(x, w, b):
    h = ops.gelu(x @ w.T + b)
    return tl.softmax(h[:, 1:] * tl.sum(x, 1)[:, None], 1), h[::2].T + tl.stop_gradient(h)[0, 0]


def block_in_torch(x, w, b):
    h = functional.gelu(x @ w.T + b)
    return (h[:, 1:] * x.sum(1, True)).softmax(1), h[::2].T + h.detach()[0, 0]


@tw.fuse
def updating(x, y):
    z = x * y
    z[1:3] *= tl.sin(z[3:5])
    return tl.cat(tl.flip(z, 0), through(3 * y) * rounded(2 * x)), x


def updating_in_torch(x, y):
    z, floor = x * y, lambda t: t + (t.floor() - t).detach()
    z = torch.cat([z[:1], z[1:3] * z[3:5].sin(), z[3:]])
    return torch.cat([z.flip(0), floor(3 * y) * floor(2 * x)]), x * 1


OFFSETS = torch.tensor([1, 4, 4, 9])


def rows(values, offsets):
    return tw.Jagged(values, offsets)


def split(values, offsets):
    return values[1:9].split(offsets.diff().tolist())


def padded(row):
    return functional.pad(row, (0, 0, 0, 4 - len(row)))


CASES = {
    "kernel": (lambda x, w: weighted(x, w, power=2.0),
        lambda x, w: ((x * w * 2).softmax(1), (x * x).sum(1)), (4, 7), (7,)),
    "fused": (block, block_in_torch, (5, 6), (7, 6), (7,)),
    "fused, in place": (updating, updating_in_torch, (6,), (6,)),
    "clamped": (tw.fuse(lambda x: tl.clamp(tl.stop_gradient(tl.floor(x) - x) + x, -1, 1)),
        lambda x: ((x.floor() - x).detach() + x).clamp(-1, 1), (40,)),
    "ein.dot": (lambda a, b, c: ein.dot("a b, b c, c d -> d a", a, b, c),
        lambda a, b, c: (a @ b @ c).T, (4, 5), (5, 6), (6, 7)),
    "ein.id": (lambda x: ein.id("a (b c) -> c 2 (a b)", x, c=3),
        lambda x: x.view(-1, 3).T[:, None].expand(3, 2, 8), (4, 6)),
    "ein.std": (lambda x: ein.std("[a] b [c]", x),
        lambda x: x.std((0, 2), correction=0), (3, 4, 5)),
    "ein.sort": (lambda x: ein.sort("[a] b", x), lambda x: x.sort(0)[0], (11, 3)),
    "ein.roll": (lambda x: ein.roll("a [b]", x, shift=2), lambda x: x.roll(2, 1), (3, 7)),
    "ein.get_at": (lambda x, at: ein.get_at("[a] b, c -> c b", x, at), lambda x, at: x[at],
        (10, 3), OFFSETS),
    "ein.add_at": (lambda x, at, y: ein.add_at("[a] b, c, c b -> [a] b", x, at, y),
        lambda x, at, y: x.index_add(0, at, y), (10, 3), OFFSETS, (4, 3)),
    "ein.set_at": (lambda x, at, y: ein.set_at("[a] b, c, c b -> [a] b", x, at, y),
        lambda x, at, y: x.index_copy(0, at, y), (10, 3), OFFSETS.unique(), (3, 3)),
    "ops.addmm": (ops.addmm, torch.addmm, (4,), (5, 3), (3, 4)),
    "ops.sum": (lambda x: ops.sum(x, (0, 2)), lambda x: x.sum((0, 2)), (3, 4, 5)),
    "ops.attention": (lambda *x: ops.scaled_dot_product_attention(*x, enable_gqa=True),
        lambda *x: functional.scaled_dot_product_attention(*x, enable_gqa=True),
        (4, 5, 8), (2, 6, 8), (2, 6, 3), (5, 6)),
    "jagged.softmax": (lambda *x: jagged.to_padded(jagged.softmax(rows(*x)), 4),
        lambda *x: torch.stack([padded(row.softmax(0)) for row in split(*x)]),
        (11, 3), OFFSETS),
    "jagged.select": (lambda x, o: jagged.select(rows(x, o), o[:3] % 2 * 2, 11).values,
        lambda x, o: torch.cat([split(x, o)[at] for at in (2, 0, 0)]), (11, 3), OFFSETS),
    "jagged.max": (lambda x, o, w: jagged.max(rows(x, o) * w)[::2] + jagged.mean(rows(x, o))[::2],
        lambda x, o, w: torch.stack([(r * w).amax(0) + r.mean(0) for r in split(x, o)[::2]]),
        (11, 3), OFFSETS, (3,)),
}  # fmt: skip


@pytest.mark.costly
@pytest.mark.parametrize("name", CASES)
def test_autograd_has_first_and_second_gradients(name, backend):
    ours, theirs, *shapes = CASES[name]
    compare(ours, theirs, *arguments(shapes), device=device_of(backend), order=2)


@pytest.mark.costly
@pytest.mark.parametrize("name", CASES)
def test_a_pullback_gives_the_same_on_numpys_arrays(name, backend):
    ours, theirs, *shapes = CASES[name]
    tensors = [x.requires_grad_(x.is_floating_point()) for x in map(torch.clone, arguments(shapes))]
    expected = theirs(*tensors)
    expected = expected if isinstance(expected, tuple) else (expected,)
    seeds = normal(*(y.shape for y in expected), seed=1)
    torch.autograd.backward(expected, seeds)

    def both_ways(arrays, seeds):
        return tw.vjp(ours, *arrays)[1](*seeds)

    given = ([x.detach().numpy() for x in own] for own in (tensors, seeds))
    for found, x in zip(backend.call(both_ways, *given), tensors, strict=True):
        assert (found is None) == (x.grad is None)
        if found is not None:
            np.testing.assert_allclose(found, x.grad, atol=1e-10)


def test_each_position_and_each_element_has_a_gradient_of_its_own():
    x, ones = np.broadcast_to(np.arange(3.0), (2, 3)), np.ones((2, 3))
    product = tw.kernel("..., ..., -> ...")(lambda a, b, c: a * b * b * c)
    to_a, to_b, to_c = tw.vjp(product, x, x, 2.0)[1](ones)
    assert (to_a == 2 * x * x).all()
    assert (to_b == 4 * x * x).all()
    assert to_c is None


def test_gradients_have_the_form_of_their_arguments():
    x, square = (
        tw.Jagged(np.arange(5.0), np.array([0, 2, 4])),
        tw.kernel("... -> ...")(lambda x: x * x),
    )
    result, pullback = tw.vjp(square, x)
    assert pullback(result)[0].values.tolist() == [0, 2, 16, 54, 0]
    result, pullback = tw.vjp(square, [np.full(2, 3.0), np.ones((1, 1))])
    ((first, second),) = pullback([np.ones(2), None])
    assert (first.tolist(), second.tolist()) == ([6, 6], [[0]])


def test_tensors_that_need_a_gradient_keep_it():
    x = torch.tensor([1.0, 2], requires_grad=True)
    _, pullback = tw.vjp(tw.kernel("... -> ...")(lambda x: x * x * x), x)
    pullback(torch.ones(2))[0].sum().backward()
    assert x.grad.tolist() == [6, 12]


@pytest.mark.parametrize(
    ("cotangents", "message"),
    [
        ((), "takes 2 cotangents, not 0"),
        ((np.ones((2, 3)), np.ones(3)), r"shape \(2,\) on cpu, and its cotangent has shape \(3,\)"),
        ((1.0, None), "a cotangent is an array, not float"),
    ],
)
def test_a_cotangent_must_fit(cotangents, message):
    with pytest.raises(tw.Error, match=message):
        tw.vjp(weighted, np.ones((2, 3)), np.ones(3))[1](*cotangents)


def test_a_fused_function_reaches_the_parameters_that_it_captures():
    layer = torch.nn.Linear(3, 4, dtype=torch.float64)

    def model(x, tanh):
        return tanh(x @ (2 * layer.weight).T + layer.bias)

    fused, (x,) = tw.fuse(lambda x: model(x, tl.tanh)), normal((5, 3))
    with torch.no_grad():
        fused(x)
    for _ in range(2):
        results = fused(x), model(x, torch.tanh)
        ours, theirs = (torch.autograd.grad(y.sum(), [*layer.parameters()]) for y in results)
        torch.testing.assert_close(ours, theirs)
        layer.weight.data += 1


def test_a_fused_function_may_write_its_argument(backend):
    def update(x, y, sin):
        x *= sin(y)
        return x[0] * x[1]

    fused = tw.fuse(lambda x, y: update(x, y, tl.sin))

    def use(function):
        return lambda x, y: (function(z := x * x, y), z)

    theirs = use(lambda x, y: update(x, y, torch.sin))
    compare(use(fused), theirs, *normal((3, 4), (4,)), device=device_of(backend))


def test_a_fused_function_cuts_no_gradient_silently():
    def quietly(x):
        with torch.no_grad():
            y = x * 2
        return x * y

    x, straight = torch.ones(3, requires_grad=True), tw.fuse(lambda x: through(x) * 2)
    straight(x.detach())
    assert torch.autograd.grad(straight(x).sum(), x)[0].tolist() == [2] * 3
    for function, remedy in ((quietly, "stop_gradient"), (lambda x: Rounded()(x), "in a kernel")):
        with pytest.raises(tw.Error, match=remedy):
            tw.fuse(function)(x)
