"""Users' ops, in every kind of body."""

import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from tilewright.passes import AxisOp, ElementwiseOp, Op, ReductionOp


class Softplus(ElementwiseOp):
    beta: float = 1.0

    def expand(self, x):
        return (tl.maximum(self.beta * x, 0) + tl.log1p(tl.exp(-abs(self.beta * x)))) / self.beta

    def evaluate(self, x):
        return np.logaddexp(self.beta * x, 0) / self.beta


class Shares(AxisOp):
    """Running sums as shares of the total, and that total."""

    def expand(self, x, bias):
        total = tl.sum(x) + bias
        return tl.cumsum(x, 0) / total, total

    def evaluate(self, x, bias):
        return x.cumsum() / (x.sum() + bias), x.sum() + bias


class Gram(Op):
    def expand(self, x):
        return tl.dot(x, x.T)

    def evaluate(self, x):
        return x @ x.T


class Lightest(ReductionOp):
    """The lowest value, and the lowest tag that it has."""

    def init(self):
        return float("inf"), 2**30

    def step(self, state, x, tag):
        lowest = tl.min(x)
        return self.merge(state, (lowest, tl.min(tl.where(x == lowest, tag, 2**30))))

    def merge(self, a, b):
        is_first = (a[0] < b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
        return tl.where(is_first, a[0], b[0]), tl.where(is_first, a[1], b[1])


class PowerSum(ReductionOp):
    def init(self):
        return 0

    def step(self, total, x, power):
        return total + tl.sum(x**power)

    def merge(self, a, b):
        return a + b


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    return importlib.import_module("custom_op")


def rows(rng, *shape):
    return rng.uniform(0.5, 2, shape).astype(np.float32)


def softplus(x, beta=1.0):
    return np.logaddexp(beta * x.astype(float), 0) / beta


@pytest.mark.costly
@pytest.mark.parametrize(("shape", "options"), [((3, 2, 37), {}), ((2, 5001), {"splits": 4})])
def test_the_example(example, backend, rng, shape, options):
    x = rng.normal(1000, 2, shape).astype(np.float32)
    found = backend.run(example.deviation.configure(n=16 if not options else 256, **options), x)
    np.testing.assert_allclose(found, x.std(-1, np.float64, ddof=1), rtol=1e-4)


@pytest.mark.costly
def test_ops_in_a_whole_axis_body(backend, rng):
    @tw.kernel("b... m [n], b... -> b... m [n], b... m")
    def kernel(x, bias):
        return Shares()(Softplus(beta=2)(x), bias)

    x, bias = rows(rng, 2, 5, 37), rows(rng, 2)
    shares, totals = backend.run(kernel.configure(n=16), x, bias)
    expected = softplus(x, 2).sum(-1) + bias[:, None]
    np.testing.assert_allclose(totals, expected, rtol=1e-5)
    np.testing.assert_allclose(shares, softplus(x, 2).cumsum(-1) / expected[..., None], rtol=1e-5)


def test_an_op_along_the_first_axis_and_one_of_whole_tiles(backend, rng):
    @tw.kernel("b... [m n] -> b... [m n], b... [m m]")
    def kernel(x):
        return Shares()(x, 1, axis=0)[0], Gram()(x)

    x = rows(rng, 2, 5, 19)
    shares, gram = backend.run(kernel, x)
    np.testing.assert_allclose(shares, x.cumsum(1) / (x.sum(1, keepdims=True) + 1), rtol=1e-5)
    np.testing.assert_allclose(gram, x @ x.transpose(0, 2, 1), rtol=1e-5)


@pytest.mark.costly
@pytest.mark.parametrize("length", [1, 50])
def test_reductions_with_several_states_and_operands(backend, rng, length):
    @tw.kernel("m... [n], [n], m... -> m..., m...")
    def kernel(x, tags, power):
        return Lightest()(x, tags)[1], PowerSum()(x, power)

    x, power = np.round(rows(rng, 5, length), 1), rows(rng, 5)
    tags = rng.permutation(length).astype(np.int32)
    found, sums = backend.run(kernel.configure(n=8), x, tags, power)
    assert found.tolist() == [tags[row == row.min()].min() for row in x]
    np.testing.assert_allclose(sums, (x ** power[:, None]).sum(1), rtol=1e-5)


@pytest.mark.costly
@pytest.mark.parametrize("width", [32, -1])
def test_ops_in_an_arranged_body_leave_out_what_is_out_of_bounds(example, backend, rng, width):
    variance = example.Variance()

    @tw.jit
    def kernel(x: tw.Tensor(2).tile((4, width)), out: tw.Tensor(2).tile((4, width))):
        out = Shares()(Softplus()(x), 0)[0] * variance(x)[:, None]

    x, out = rows(rng, 6, 19), np.zeros((6, 19), np.float32)
    backend.run(kernel, x, out)
    shares = softplus(x).cumsum(1) / softplus(x).sum(1, keepdims=True)
    np.testing.assert_allclose(out, shares * x.var(1, keepdims=True), rtol=1e-4)


def test_ops_in_a_fused_function(example, backend, rng):
    @tw.fuse
    def function(x):
        return Shares()(Softplus()(x), 0, axis=0)[0], example.Variance()(x)

    shares, variance = backend.call(function, x := rows(rng, 6, 19))
    np.testing.assert_allclose(shares, softplus(x).cumsum(0) / softplus(x).sum(0), rtol=1e-5)
    np.testing.assert_allclose(variance, x.var(1), rtol=1e-4)


def test_a_fused_op_may_slice_and_leaves_its_operand_alone(backend, rng):
    class Steps(AxisOp):
        def expand(self, x):
            x += 1
            return x[1:] / x[:-1]

    function = tw.fuse(lambda x: (Steps()(x, axis=0), Steps()(x[0])))
    for shape in ((5, 3, 4), (7, 1, 6)):
        x = rows(rng, *shape)
        columns, first = backend.call(function, given := x.copy())
        np.testing.assert_allclose(columns, (x[1:] + 1) / (x[:-1] + 1), rtol=1e-6)
        np.testing.assert_allclose(first, (x[0, :, 1:] + 1) / (x[0, :, :-1] + 1), rtol=1e-6)
        np.testing.assert_array_equal(given, x)


@pytest.mark.costly
def test_the_source_shows_the_op_and_stands_alone(example, rng, tmp_path):
    @tw.kernel("m [n] -> m")
    def kernel(x):
        return example.Variance()(Softplus(beta=2.5)(x))

    text = kernel.compile(x := rows(rng, 3, 20)).stages["source"]
    assert 'fields = {beta = 2.500000e+00 : f64}, kind = "Softplus"' in text
    assert text.count('"tile.custom"') == 2
    (path := tmp_path / "source.mlir").write_text(text)
    command = [sys.executable, "-m", "tilewright.tools", path, "--tile-expand"]
    expanded = subprocess.check_output(command, text=True)  # That process knows no such class.
    assert "tile.custom" not in expanded
    for source in (text, expanded):
        tw.from_ir(source)(x, out := np.zeros(3, np.float32))
        np.testing.assert_allclose(out, softplus(x, 2.5).var(1), rtol=1e-4)


def test_a_changed_op_is_traced_again(backend, rng):
    class Scale(ElementwiseOp):
        factor: float

        def expand(self, x):
            return x * self.factor

    op = Scale(2)

    @tw.kernel("n -> n")
    def kernel(x):
        return op(x)

    x = rows(rng, 5)
    np.testing.assert_array_equal(backend.call(kernel, x), x * 2)
    op = Scale(4)
    np.testing.assert_array_equal(backend.call(kernel, x), x * 4)
    Scale.expand = lambda self, x: x + self.factor
    np.testing.assert_array_equal(backend.call(kernel, x), x + 4)


class Rounded(ElementwiseOp):
    def expand(self, x):
        return tl.floor(x)

    def vjp(self, dy, y, x):
        return dy * (x - y)


class Cubes(PowerSum):
    def step(self, total, x):
        return total + tl.sum(x * x * x)


@pytest.mark.parametrize(
    ("op", "slope"),
    [
        (Rounded(), lambda x: x % 1),
        (Softplus(), lambda x: 1 / (1 + np.exp(-x))),
        (Cubes(), lambda x: 9 * 3 * x * x),
    ],
)
def test_the_derivative_is_the_declared_one_or_else_that_of_the_expansion(op, slope, rng):
    @tw.kernel("... [n] -> ... [n]")
    def kernel(x):
        return op(x) + 0 * x

    torch, x = pytest.importorskip("torch"), rows(rng, 3, 9)
    leaf = torch.tensor(x, requires_grad=True)
    (gradient,) = torch.autograd.grad(2 * kernel(leaf).sum(), leaf)
    np.testing.assert_allclose(gradient, 2 * slope(x), rtol=1e-5)


def with_members(base, **members):
    return type("Mine", (base,), members)


def stepping(step):
    return with_members(PowerSum, step=step)()


def branching(self, x):
    while x > 1:
        x /= 2
    return x


MISTAKES = {
    "Mine has no method `expand`": lambda: with_members(Op),
    "Mine has no method `step` or `merge`": lambda: with_members(ReductionOp, init=lambda self: 0),
    "name it `evaluate`": lambda: with_members(Rounded, evalute=lambda self, x: x),
    "AxisOp is abstract": AxisOp,
    r"as in Softplus\(\)\(x\)": lambda: Softplus,
    "Softplus.beta cannot be a list": lambda: Softplus([1]),
    "cannot call `expand`: missing a required argument: 'bias'": Shares,
    "Mine.expand gives nothing": lambda: with_members(Op, expand=lambda self, x: None)(),
    "choose with tl.where": lambda: with_members(ElementwiseOp, expand=branching)(),
    "derive it from AxisOp": lambda: with_members(
        Rounded, expand=lambda self, x: x + tl.arange(2)
    )(),
    "vjp gives 2 values for 1": lambda: with_members(
        Rounded, vjp=lambda self, dy, y, x: (dy, dy)
    )(),
    "computes 1.0 where its `evaluate` gives 2": lambda: with_members(Rounded, evaluate=np.ceil)(),
    "evaluate failed: TypeError": lambda: with_members(Rounded, evaluate=lambda self: 0)(),
    "evaluate gives results of shapes": lambda: with_members(Rounded, evaluate=lambda self, x: 1)(),
    "reduce each run": lambda: stepping(lambda self, total, x: total + x),
    "the length of its run": lambda: stepping(lambda self, total, x: total + x.shape[0]),
    "pass them as another": lambda: stepping(lambda self, total, x: tl.sum(tl.arange(x.shape[0]))),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_at_the_users_line(message):
    def declare_and_call():
        op = MISTAKES[message]()
        tw.kernel("m [n] -> m [n]")(lambda x: op(x) + 0 * x)(np.full((3, 9), 1.5, np.float32))

    with pytest.raises(tw.Error, match=message) as caught:
        declare_and_call()
    assert caught.value.spans[0].file == __file__
