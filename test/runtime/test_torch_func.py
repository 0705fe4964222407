"""`torch.func`, against the same transforms of PyTorch's own ops."""

import functools
import runpy
from pathlib import Path

import pytest

import tilewright as tw
import tilewright.language as tl
from support import transformed
from support.transformed import CASES
from tilewright import ein, ops
from tilewright.transforms.scripts import Script

torch = pytest.importorskip("torch")
func = pytest.importorskip("torch.func")


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("gpu") and "cuda"


def loss(function):
    return lambda *args: function(*args).sin().sum()


def first_only(function, case):
    return func.vmap(function, (0, *[None] * (len(case.shapes) - 1)))


def pulled(function):
    def run(*args):
        result, pullback = func.vjp(function, *args)
        return result, pullback(result.cos())

    return run


def backward(function):
    def run(*args):
        args = [x.clone().requires_grad_() for x in args]
        return torch.autograd.grad(loss(function)(*args), args)

    return run


BOTH = 0, 1
TRANSFORMS = {  # Each with how many of the arguments have a batch.
    "vmap": (lambda f, _: func.vmap(f), 3),
    "grad": (lambda f, _: func.grad(loss(f), BOTH), 0),
    "vjp": (lambda f, _: pulled(f), 0),
    "jacrev": (lambda f, _: func.jacrev(f, BOTH), 0),
    "vmap-grad": (lambda f, case: first_only(func.grad(loss(f), BOTH), case), 1),
    "grad-vmap": (lambda f, case: func.grad(loss(first_only(f, case)), BOTH), 1),
    "autograd-vmap": (lambda f, case: backward(first_only(f, case)), 1),
    "hessian": (lambda f, _: func.jacrev(func.grad(loss(f))), 0),
}


def check(transform, case, rng, device):
    make, batched = TRANSFORMS[transform]
    args = case.arguments(rng, 3)[:batched] + case.arguments(rng)[batched:]
    args = [torch.from_numpy(x).to(device) for x in args]
    expected = make(functools.partial(case.formula, torch), case)(*args)
    torch.testing.assert_close(make(case.ours, case)(*args), expected, rtol=2e-4, atol=2e-4)


@pytest.mark.costly
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", CASES)
def test_transforms_compose(name, transform, rng, device):
    if (name, transform) == ("by-hand", "hessian"):
        pytest.skip("its backward is no derivative, so the formula has no second one like it")
    check(transform, CASES[name], rng, device)


def test_gradients_for_each_example(rng, device):
    check("vmap-grad", CASES["norm"], rng, device)


@pytest.mark.costly
@pytest.mark.parametrize("size", [0, 1, 3])
def test_maps_nest_along_any_axes(size, device):
    x, weight = torch.randn(5, size, 2, device=device), torch.randn(2, 5, device=device)

    def nested(f):
        return func.vmap(func.vmap(f, (1, None), out_dims=1), (2, 0))(x, weight)

    expected = transformed.norm_formula(torch, x.permute(2, 1, 0), weight[:, None]).mT
    torch.testing.assert_close(nested(transformed.norm), expected)


@pytest.fixture
def scripts(monkeypatch):
    """Gets each script that runs."""
    seen, run = [], Script.run
    monkeypatch.setattr(Script, "run", lambda self, *rest: seen.append(self) or run(self, *rest))
    return seen


def test_a_mapped_product_with_a_vector_is_one_matmul(scripts):
    x, w = torch.randn(16, 8), torch.randn(8, 16)
    torch.testing.assert_close(func.vmap(lambda v: ein.dot("[k], [k] n -> n", v, w))(x), x @ w)
    ((step,),) = (script.steps for script in scripts)
    assert '"tile.dot"' in step.traced.inlined.text


@pytest.mark.costly
def test_the_forward_of_a_gradient_runs_once(scripts):
    x = torch.randn(3, 4, 2)
    func.vmap(func.grad(loss(lambda q: transformed.attention(q, q, q))))(x)
    assert len(scripts) == 2


def test_an_output_that_is_passed_is_written(device):
    def multiply(x, y):
        transformed.product(x, y, out := torch.empty_like(x))
        return out

    x, y = torch.randn(3, 7, device=device), torch.randn(7, device=device)
    torch.testing.assert_close(func.vmap(multiply, (0, None))(x, y), x * y)
    found = func.vmap(func.grad(lambda x: multiply(x, y).sum()))(x)
    torch.testing.assert_close(found, 3 * y.expand(3, 7))
    with pytest.raises(tw.Error, match="each example of this vmap writes the same tensor"):
        func.vmap(multiply, (None, 0))(y, x)


def test_an_update_by_index(device):
    @tw.kernel("m, m, [c] ->")
    def add_by_label(x, label, total):
        tl.atomic_add(total[label], x)

    def totals(x):
        add_by_label(x, torch.tensor([1, 0, 1], device=device), total := x.new_ones(2))
        return total

    x = torch.tensor([[1.0, 2, 3], [4, 5, 6]], device=device)
    assert func.vmap(totals)(x).tolist() == [[3, 5], [6, 11]]
    assert func.jacrev(totals)(x[0]).tolist() == [[0, 1, 0], [1, 0, 1]]


def test_a_number_may_be_mapped_and_learnt(device):
    x, weight = torch.randn(2, 5, device=device), torch.randn(5, device=device)
    eps = torch.tensor([0.25, 2.0], device=device)

    def run(f):
        return func.vmap(func.grad_and_value(lambda eps: f(x, weight, eps=eps).sum()))(eps)

    expected = run(functools.partial(transformed.norm_formula, torch))
    torch.testing.assert_close(run(transformed.norm), expected)


def test_a_fused_function_captures_what_is_transformed(device):
    x, w = torch.randn(3, 4, device=device), torch.randn(2, 4, 3, device=device)
    torch.testing.assert_close(func.vmap(lambda w: tw.fuse(lambda x: x * w.T)(x))(w), x * w.mT)
    twice = tw.fuse(lambda x: x + x)
    for _ in range(2):  # Neither takes the other's trace.
        torch.testing.assert_close(func.vmap(twice, 1)(x), 2 * x.T)
        torch.testing.assert_close(twice(x[:, 0]), 2 * x[:, 0])


def test_a_backward_of_plain_autograd_is_mapped(device):
    x, gain = (torch.randn(3, device=device, requires_grad=True) for _ in range(2))
    found, wanted = (
        func.vmap(functools.partial(torch.autograd.grad, y, (x, gain)))(torch.eye(3, device=device))
        for y in (transformed.norm(x, gain), transformed.norm_formula(torch, x, gain))
    )
    torch.testing.assert_close(found, wanted)


def test_a_call_on_plain_tensors_inside_a_transform(device):
    x, weight = torch.randn(2, 5, device=device), torch.randn(5, device=device)
    expected = transformed.norm(x, weight)
    found = func.grad(lambda y: (y * transformed.norm(x, weight)).sum())(x)
    torch.testing.assert_close(found, expected)


@pytest.mark.costly
def test_a_backward_may_ask_its_arguments_what_is_wanted(device):
    """That of a convolution does, and makes its gradient with `x.new_empty`."""
    x, weight = torch.randn(1, 2, 5, device=device), torch.randn(3, 2, 2, device=device)
    found, expected = (func.jacrev(f, BOTH)(x, weight) for f in (ops.conv1d, torch.conv1d))
    torch.testing.assert_close(found, expected, rtol=2e-3, atol=2e-3)


@pytest.mark.costly
def test_transforms_are_compiled(device):
    x, weight = torch.randn(3, 2, 5, device=device), torch.randn(5, device=device)
    ours, theirs = (
        func.vmap(func.grad(loss(f), 1), (0, None))
        for f in (transformed.norm, functools.partial(transformed.norm_formula, torch))
    )
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(x, weight), theirs(x, weight), rtol=2e-4, atol=2e-4)


def test_jagged_arrays_have_a_gradient_and_no_batch():
    totals, offsets = tw.kernel("b [n] -> b")(lambda x: tl.sum(x, 1)), torch.tensor([0, 1, 3])

    def weighted(values):
        return totals(tw.Jagged(values, offsets)) @ torch.tensor([1.0, 2.0])

    assert func.grad(weighted)(torch.ones(4)).tolist() == [1, 2, 2, 0]
    with pytest.raises(tw.Error, match="jagged arrays cannot be mapped"):
        func.vmap(weighted)(torch.ones(2, 4))


@pytest.mark.parametrize("example", ["matmul", "builder_matmul"])
def test_arranged_and_built_kernels_get_a_longer_grid(example, device):
    matmul = runpy.run_path(Path(__file__).parents[2] / "examples" / f"{example}.py")["matmul"]

    def multiply(a, b):
        matmul(a, b, out := a.new_empty(len(a), b.shape[1]))
        return out

    a, b = (torch.randint(-2, 3, shape, device=device).half() for shape in [(3, 20, 40), (40, 24)])
    assert torch.equal(func.vmap(multiply, (0, None))(a, b), a @ b)


def test_lists_are_mapped():
    x, y = torch.randn(3, 2), torch.randn(3, 4)
    twice = tw.kernel("n -> n")(lambda x: x + x)
    torch.testing.assert_close(func.vmap(twice)([x, y]), [2 * x, 2 * y])


def test_no_gradient_is_cut_silently():
    @tw.jit
    def copy(x: tw.Tensor(1).tile((4,)), out: tw.Tensor(1).tile((4,))):
        out = x

    @tw.fuse
    def partly(x):
        with torch.no_grad():
            y = x * x
        return y * x

    def copied(x):
        copy(x, out := torch.empty_like(x))
        return out.sum()

    x = torch.ones(2, 4)
    assert func.vmap(copied)(x).tolist() == [4, 4]
    assert func.vmap(partly)(x).tolist() == x.tolist()
    with pytest.raises(tw.Error, match="has no backward"):
        func.grad(lambda x: func.vmap(copied)(x).sum())(x)
    with pytest.raises(tw.Error, match="cannot turn gradients off"):
        func.grad(lambda x: func.vmap(partly)(x).sum())(x)
    with pytest.raises(tw.Error, match="no forward-mode"):
        func.jvp(lambda x: transformed.norm(x, x[0]), (x,), (x,))


def test_a_write_to_what_another_argument_reads_is_refused():
    def shift(x):
        transformed.product((x := x.clone())[1:], x[1:], x[:-1])
        return x

    with pytest.raises(tw.Error, match="overlaps another argument"):
        func.vmap(shift)(torch.ones(2, 4))


@pytest.mark.costly
def test_vmap_of_the_gradient_of_a_plain_call(device):
    """A convolution's backward is registered, and makes its results beside its inputs."""
    shapes = (1, 3, 4, 4), (2, 3, 3, 3), (5, 1, 2, 2, 2)
    x, filters, cotangents = (torch.randn(s, dtype=torch.float64, device=device) for s in shapes)

    def gradients(convolve):
        y = convolve(x.requires_grad_(), filters)
        return func.vmap(lambda dy: torch.autograd.grad(y, x, dy, retain_graph=True))(cotangents)

    torch.testing.assert_close(gradients(ops.conv2d), gradients(torch.nn.functional.conv2d))


@pytest.mark.parametrize("make", [tw.fuse, tw.kernel("... -> ...")], ids=["fused", "kernel"])
def test_the_remedy_for_a_batched_backward_works(make):
    square, x = make(lambda x: x * x), torch.tensor([1.0, 2.0])
    with pytest.raises(tw.Error, match=r"use torch\.func\.jacrev"):
        torch.autograd.functional.jacobian(square, x, vectorize=True)
    torch.testing.assert_close(func.jacrev(square)(x), torch.diag(2 * x))
