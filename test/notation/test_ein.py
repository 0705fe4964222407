"""`tilewright.ein`, against NumPy and against einx."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
from support.notation import FAMILIES, random_case
from support.stages import check_every_pass
from tilewright import ein
from tilewright.ein import _calls

X = np.random.default_rng(0).permutation(24).reshape(2, 3, 4)
F = X / 8
POINTS = np.array([[2, 0], [-1, -1], [2, 0]])


def updated(ufunc, values):
    result = X.copy()
    ufunc.at(result, (slice(None), *POINTS.T), values)
    return result


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (("id", "a b c -> c (a b)", X), X.reshape(6, 4).T),
        (("rearrange", "(a b) c -> c (a b)", X[0]), X[0].T),
        (
            ("id", "a (b c) -> c a b 2", X[0], {"c": 2}),
            np.stack([X[0].reshape(3, 2, 2).transpose(2, 0, 1)] * 2, 3),
        ),
        (("id", "a a b -> b a", X[:, :2]), np.einsum("aab->ba", X[:, :2])),
        (("id", "a b -> a", X[0, :, :1]), X[0, :, 0]),
        (("id", "a b, a, -> a (b + 1 + 1)", X[0], X[1, :, 0], 7), np.c_[X[0], X[1, :, 0], [7] * 3]),
        (("dot", "a b c, d b c -> a d", F, F), np.einsum("abc,dbc->ad", F, F)),
        (("dot", "a b [c], d e [c] -> e a d b", F, F), np.einsum("abc,dec->eadb", F, F)),
        (("dot", "a, b -> a b", X[0, 0], X[1, 1]), np.outer(X[0, 0], X[1, 1])),
        (("dot", "... i, j i, j k -> ... k", F, F[0], F[1]), F @ F[0].T @ F[1]),
        (("sum", "a [b] c", X), X.sum(1)),
        (("sum", "a b c -> c", X), X.sum((0, 1))),
        (("sum", "a [b c]", X, {"keepdims": True}), X.sum((1, 2))[:, None]),
        (("sum", "a [b]...", X, {"keepdims": True}), X.sum((1, 2), keepdims=True)),
        (("sum", "a ([b]) c", X), X.sum(1, keepdims=True)),
        (("sum", "a [b] c", X[:, :0]), X[:, :0].sum(1)),
        (("max", "a (s [r])...", X[:, :2], {"r": 2}), X[:, :2].reshape(2, 1, 2, 2, 2).max((2, 4))),
        (("var", "[...]", F), np.array(F.var())),
        (("count_nonzero", "[a] ...", X % 3), np.count_nonzero(X % 3, 0)),
        (("add", "a b c, c a,", F, F[:, 0].T, 0.1), F + F[:, :1] + 0.1),
        (("where", "a, a b, -> b a", X[0, :, 0] > 9, F[0], 0), np.where(X[0, :, 0] > 9, F[0].T, 0)),
        (
            ("logaddexp", "a, a", *[np.array([-np.inf, np.inf, 800])] * 2),
            np.array([-np.inf, np.inf, 800 + np.log(2)]),
        ),
        (("softmax", "[a] b [c]", F), np.exp(F) / np.exp(F).sum((0, 2), keepdims=True)),
        (("argsort", "a [b] c", F), F.argsort(1)),
        (("flip", "[a] b [c]", X), X[::-1, :, ::-1]),
        (("roll", "a [b c]", X, {"shift": -5}), np.roll(X, -5, (1, 2))),
        (("argmax", "a [b] c -> a c", X), X.argmax(1)),
        (("argmin", "a [b c]", X), np.stack(divmod(X.reshape(2, 12).argmin(1), 4), 1)),
        (("get_at", "a [b c], p [2] -> p a", X, POINTS), X[:, *POINTS.T].T),
        (
            ("get_at", "a [b c], , p -> a p", X, 1, POINTS[:, 1].astype(np.int8)),
            X[:, 1, POINTS[:, 1]],
        ),
        (("add_at", "a [b c], p [i], p", X, POINTS, X[0, 0, :3]), updated(np.add, X[0, 0, :3])),
        (("subtract_at", "a [b c], p [2],", X, POINTS, 5), updated(np.subtract, 5)),
        (("set_at", "a [b c], p [2],", X, POINTS[:2], 99), updated(np.maximum, 99)),
    ],
    ids=lambda value: " ".join(value[:2]) if isinstance(value, tuple) else "",
)
def test_an_operation_agrees_with_numpy(backend, call, expected):
    name, description, *arrays = call
    keywords = arrays.pop() if isinstance(arrays[-1], dict) else {}
    result = backend.call(getattr(ein, name), description, *arrays, **keywords)
    assert_allclose(result, expected, rtol=1e-12, strict=True)


@pytest.mark.parametrize("name", FAMILIES)
def test_random_expressions_agree_with_einx(backend, name):
    einx = pytest.importorskip("einx")
    for seed in range(6 if name in ("id", "dot") else 2):
        case = random_case(name, seed)
        copies = map(np.array, case.arrays)  # It may update its target in place.
        expected = getattr(einx, name)(case.description, *copies, **case.keywords)
        arrays = map(np.asarray, case.arrays)
        result = backend.call(getattr(ein, name), case.description, *arrays, **case.keywords)
        assert result.shape == np.shape(expected), case
        assert_allclose(result, expected, rtol=1e-5, atol=1e-6, err_msg=repr(case))


@pytest.mark.costly
@pytest.mark.parametrize(
    "name", ["id", "dot", "var", "where", "roll", "argmax", "get_at", "add_at"]
)
def test_every_pass_keeps_the_result(name):
    case = random_case(name, 8)
    arrays = [*map(np.asarray, case.arrays)]
    getattr(ein, name)(case.description, *arrays, **case.keywords)
    (kernel,) = (table[case.description] for table in _calls.TABLES if case.description in table)
    check_every_pass(*kernel._specialize(*arrays, **case.keywords))


def test_splitting_keeps_each_type(backend):
    x, y = F[0].astype(np.float16), F[1, 0].astype(np.float32)
    parts = backend.call(ein.id, "a (b + c), d -> a b, c a, d", x, y, b=1)
    for part, expected in zip(parts, (x[:, :1], x[:, 1:].T, y), strict=True):
        assert_array_equal(part, expected, strict=True)


def test_a_long_axis_needs_no_tile_of_its_size(backend):
    x = np.arange(2**19, dtype=np.int32)
    assert_array_equal(backend.call(ein.roll, "[n]", x, shift=3), np.roll(x, 3))
    assert_array_equal(backend.call(ein.get_at, "[n], p -> p", x, x[-2:]), x[-2:])


def test_an_update_leaves_its_target_unless_that_is_out(backend):
    x = np.zeros(3)
    assert_array_equal(backend.call(ein.add_at, "[n], p,", x, np.array([1, 1]), 2), [0, 4, 0])
    assert_array_equal(x, 0)
    backend.call(ein.add_at, "[n], p,", x, np.array([1, 1]), 2, out=x)
    assert_array_equal(x, [0, 4, 0])


def test_graph_gives_the_program_and_runs_nothing():
    out = np.zeros((2, 4))
    text = ein.sum("a [b] c", F, out=out, graph=True)
    assert "func.func @sum" in text
    assert text.count('"tile.reduce"') == 1
    assert not out.any()
    square = tw.spec((64, 64), tw.float16)
    assert ein.dot("a b, b c, c d -> a d", *[square] * 3, graph=True).count('"tile.dot"') == 2


def test_solving():
    solved = ein.solve_axes("a b..., (c d) [e...], a d", X, X[0, 0], None, c=2)
    assert solved == {"a": 2, "b": (3, 4), "c": 2, "d": 2, "e": ()}
    assert ein.solve_shapes("(a b) ..., ... (a b) (c + 1)", X, None, c=4) == (X.shape, (3, 4, 2, 5))
    assert ein.solve_axes("(a a) (b + b + a)", np.empty((9, 13))) == {"a": 3, "b": 5}
    assert ein.solve_shapes("a [b, c]", X[0], None, c=7) == ((3, 4), (3, 7))
    assert ein.matches("a ... 4", X)
    assert not ein.matches("a a b", X)
    assert not ein.matches("a b", X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (("id", "a [b] c", X), "cannot have brackets"),
        (("id", "a b c -> a b", X), "axis c is not in brackets"),
        (("id", "a b c -> a b c, a b c", X), "returns 1 results"),
        (("sum", "a [b] c -> a", X), "axis c is not in brackets"),
        (("sum", "a a c ->", X[:, :2]), "diagonal"),
        (("sum", "a (b + c) d -> a", X), "no concatenation"),
        (("sum", "a [b] c", None), "not None"),
        (("argmax", "a [b] c", None), "input 0 of ein.argmax must be an array"),
        (("dot", "a, a b, b ->", X[0, :, 0], X[0], [1]), "input 2 of ein.dot .* not list"),
        (("matches", "a b c, a", X, "a"), "input 1 must be an array, not str"),
        (("add", "a b, b a", X[0], X[0].T), "several inputs have all the axes"),
        (("subtract", "a, a, a", *X[0]), "cannot take 3 inputs"),
        (("dot", "a b, b", X[0], X[0, 0]), "needs a '->'"),
        (("dot", "a b, c -> a", X[0], X[0, 0]), "exactly two inputs"),
        (("dot", "a, a, a ->", *X[0]), "exactly two inputs"),
        (("softmax", "a [b c] -> a [c b]", F), "keeps the axes in brackets"),
        (("sort", "a [b c]", F), "one axis in brackets, not 2"),
        (("roll", "a [b] c", F), "is missing 'shift'"),
        (("roll", "a [b] c", F, {"shift": (1, 2)}), "one integer for each axis"),
        (("roll", "a [b] c", F, {"shift": 0.5}), "must be an integer"),
        (("argmax", "a [b c] -> a", F), "2 axes in brackets, for 1 coordinates"),
        (("argmax", "a [b] c", F[:, :0]), "empty axis"),
        (("get_at", "a [b c], p [2] -> a p", X, POINTS + 1), "out of range"),
        (("get_at", "a [b c], p [2] -> a p", X, POINTS / 1), "must be integers"),
        (("set_at", "a [b c], p [2]", X, POINTS), "coordinates and updates"),
        (("solve_axes", "(a b) c d", X), "nothing fixes the size of a or b"),
        (("matches", "a (", X), "has no"),
    ],
)
def test_a_mistake_is_shown_at_the_call(call, message):
    name, description, *arrays = call
    keywords = arrays.pop() if isinstance(arrays[-1], dict) else {}
    with pytest.raises(tw.Error, match=message) as caught:
        getattr(ein, name)(description, *arrays, **keywords)
    assert [span.file for span in caught.value.spans] == [__file__]


@pytest.mark.costly
def test_tensors_under_pytorch():
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(F)

    def function(x):
        return ein.sum("a [b] c -> c a", x) + 1

    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    assert torch.equal(compiled(x), x.sum(1).T + 1)
    for each in (function, compiled):
        (gradient,) = torch.autograd.grad(each(leaf := x.clone().requires_grad_()).sum(), leaf)
        assert torch.equal(gradient, torch.ones_like(x))


@pytest.mark.parametrize("name", ["maximum", "subtract", "floor_divide"])
def test_a_number_does_not_wrap_around(name):
    x = np.array([1, 200], np.uint8)
    np.testing.assert_array_equal(getattr(ein, name)("a,", x, 255), getattr(np, name)(x, 255))
    with pytest.raises(tw.Error, match="out of range"):
        getattr(ein, name)("a,", x, -3)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64, np.uint64])
def test_a_number_must_fit_the_array_that_it_joins(dtype):
    x, limits, first = np.array([1, 2], dtype), np.iinfo(dtype), np.array([0])
    calls = [
        (lambda n: ein.maximum("a,", x, n), lambda n: [max(1, n), max(2, n)]),
        (lambda n: ein.id("a, -> (a + 1)", x, n), lambda n: [1, 2, n]),
        (lambda n: ein.set_at("[a], p, -> [a]", x, first, n), lambda n: [n, 2]),
    ]
    for call, expected in calls:
        for number in (limits.min, limits.max):
            assert call(number).tolist() == expected(number)
        for number in (limits.min - 1, limits.max + 1):
            with pytest.raises(tw.Error, match="out of range"):
                call(number)


def test_a_number_need_only_fit_the_type_that_is_computed_in():
    x = np.array([1, 200], np.uint8)
    assert_allclose(ein.logaddexp("a,", x, 300), np.logaddexp(x, 300.0))
    assert ein.dot("a, -> a", x, 300).tolist() == [300, 60000]
    with pytest.raises(tw.Error, match="out of range for uint32"):
        ein.dot("a, -> a", x, -1)


def test_a_shift_may_hold_numpy_integers():
    shift = np.int64(1), np.int64(-1)
    assert_array_equal(ein.roll("a [b c]", X, shift=shift), np.roll(X, shift, (1, 2)))
