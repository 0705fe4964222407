"""Bad expressions, bodies and calls."""

import random
import re

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from tilewright import ein


def marked(error):
    """What the carets under the expression point at."""
    _, text, carets = error.message.split("\n")
    return [text[match.start() : match.end()] for match in re.finditer(r"\^+", carets)]


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("expression", "message", "marks"),
    [
        ("a (b -> a", "has no '\\)'", ["("]),
        ("a [b) -> a", "has no '\\]'", ["["]),
        ("a b] -> a", "closes nothing", ["]"]),
        ("a -> a -> a", "only one '->'", ["->"]),
        ("a + b -> a", "needs parentheses", ["+"]),
        ("(a +) -> a", "an axis on each side", ["+"]),
        ("a 2b -> a", "is not an axis", ["2b"]),
        ("a é -> a", "is not an axis", ["é"]),
        ("(a...)... -> a", "cannot repeat another", ["(a...)..."]),
        ("()... ->", "no axis to repeat", ["()..."]),
        (f"[{10**20}] ->", "at most", [str(10**20)]),
        ("(" * 17 + ")" * 17, "nest at most 16", ["("]),
        ("[a, b] [c, d, e] ->", "different numbers", ["[a, b] [c, d, e] "]),
        ("a [b] -> a b", "both in and out of brackets", ["b", "b"]),
        ("a b -> a", "axis b is not in brackets", ["b"]),
        ("a... b -> b", "axis a is not in brackets", ["a"]),
        ("a -> a n, a", "axis n is not in brackets", ["n"]),
    ],
)
def test_a_bad_expression_is_marked(expression, message, marks):
    with pytest.raises(tw.Error, match=message) as caught:
        tw.kernel(expression)(lambda x: x)
    assert marked(caught.value) == marks
    assert caught.value.spans[0].file == __file__


@pytest.mark.parametrize(
    ("expression", "body", "message"),
    [
        ("a " * 501, None, "at most 1000 characters"),
        (lambda x: x, None, "an expression is a string"),
        ("a", lambda x: x, "needs a '->'"),
        ("a -> a", abs, "must be a Python function"),
        ("a, a -> a", lambda x: x, "2 inputs, but lambda takes 1"),
        ("a -> a", lambda x, out: x, "cannot have the parameter out"),
        ("a -> a", lambda x, **rest: x, r"cannot have the parameter \*\*rest"),
    ],
)
def test_a_bad_definition(expression, body, message):
    with pytest.raises(tw.Error, match=message):
        tw.kernel(expression)(body)


@pytest.mark.parametrize(
    ("expression", "shapes", "sizes", "message", "marks"),
    [
        ("m [k], [k] -> m", [(2, 3), (4,)], {}, "k has size 3 in 'x0', but 4 in 'x1'", ["k", "k"]),
        ("m [k] -> m", [(2, 3)], {"k": 5}, "k has size 5 by keyword, but 3 in 'x0'", ["k"]),
        ("m [k] -> m", [(2,)], {}, r"'x0' must have rank 2, but its shape is \(2,\)", ["m [k"]),
        ("m [2] -> m", [(2, 3)], {}, "has size 3, not 2", ["2"]),
        ("(m [k]) -> m", [(7,)], {"k": 2}, "cannot have size 7.*k is 2", ["(m [k])"]),
        ("(m [k]) -> m", [(8,)], {}, "nothing fixes the size of m or k", ["m", "k", "m"]),
        ("m -> m n", [(8,)], {}, "nothing fixes the size of n", ["n"]),
        ("m -> m n", [(8,)], {"n": -1}, "an integer from 0", ["n"]),
        ("m -> m n", [(8,)], {"n": 2.0}, "an integer from 0", ["n"]),
        ("m -> m n", [(8,)], {"n": (2,)}, "n is one axis", ["n"]),
        ("m -> m n", [(2**13,)], {"n": 2**48}, "too many elements", ["m", "n"]),
        ("a... [b...] -> a...", [(2, 3)], {}, "how many axes", ["a...", "b...", "a..."]),
        ("a... a -> a...", [(2, 3)], {}, "with and without an ellipsis", ["a", "a", "a"]),
        ("..., ... -> ...", [(2, 3), (3,)], {}, "'x1' must have rank 2", ["..."]),
        ("m -> m b...", [(2,)], {"b": (1,) * 16}, "at most 16 axes", ["m b..."]),
        ("m -> m m", [(2,)], {}, "an axis twice", ["m", "m"]),
    ],
)
def test_a_mismatch_marks_its_axis(expression, shapes, sizes, message, marks):
    kernel = tw.kernel(expression)(lambda *x: 0)
    with pytest.raises(tw.Error, match=message) as caught:
        kernel(*(ones(*shape) for shape in shapes), **sizes)
    assert marked(caught.value) == marks
    assert "kernel(*(ones" in str(caught.value)


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ([], {}, "is missing 'x'"),
        ([ones(2)] * 2, {}, "takes 1 arguments by position, not 2"),
        ([ones(2)], {"x": ones(2)}, "two values for 'x'"),
        ([[1, 2]], {}, "'x' must be an array, not list"),
        ([ones(2)], {"size": 2}, "no axis or parameter named 'size'"),
        ([ones(2)], {"scale": ones(2)}, "'scale' cannot be an array"),
        ([ones(2)], {"out": 3}, "'out' must be an array"),
        ([ones(2)], {"out": ones(3)}, "2 in 'x', but 3 in 'out'"),
        ([ones(2)], {"out": (ones(2), ones(2))}, "1 results, but `out` has 2"),
        ([ones(2)], {"out": ()}, "must be an array, not tuple"),
        ([ones(2)], {"out": ones(2), "out_dtype": tw.int8}, "but `out_dtype` is int8"),
        ([ones(2)], {"out_dtype": "nothing"}, "nothing"),
    ],
)
def test_a_bad_call(args, kwargs, message):
    with pytest.raises(tw.Error, match=message):
        tw.kernel("n -> n")(lambda x, *, scale=1: x * scale)(*args, **kwargs)


def total(x):
    return tl.sum(x, 0)


@pytest.mark.parametrize(
    ("body", "message", "line"),
    [
        (lambda x: x - total(x), "cannot reduce axis m", "return tl.sum(x, 0)"),
        (lambda x: tl.cumsum(x, 0), "cannot scan axis m", "tl.cumsum"),
        (lambda x: tl.sort(x, 0), "cannot index or sort axis m", "tl.sort"),
        (lambda x: x - x[0], "cannot index or sort axis m", "x[0]"),
        (lambda x: x @ (x.T @ x), "cannot sum a dot over axis m", "x.T @ x"),
        (lambda x: x + x.T, "pairs axis m with n", "x + x.T"),
        (lambda x: x - tl.max(x, 1), "pairs axis n with m", "tl.max"),
        (lambda x: x + tl.index("b"), "pairs axis n with b", "tl.index"),
        (lambda x: x + tl.sum(tl.index("b")), "does not see axis b", "tl.index"),
        (lambda x: x + tl.size("k"), "no axis named 'k'", "tl.size"),
        (lambda x: x.T, r"shape \[n, m\] for \[m, n\]", "x.T"),
        (lambda x: (x, x), "returns 2 results, but the expression has 1", "(x, x)"),
        (lambda x: None, "returns 0 results", "None"),
        (lambda x: "x", "expected a tile or a number", '"x"'),
    ],
)
def test_a_bad_body_is_refused_at_its_line(body, message, line):
    with pytest.raises(tw.Error, match=message) as caught:
        tw.kernel("b... m [n] -> b... m [n]")(body)(ones(2, 4, 4))
    assert line in caught.value.spans[0].excerpt()[0]


def test_a_part_cannot_depend_on_axes_that_it_lacks():
    kernel = tw.kernel("a..., b... -> (a + b)...")(lambda x, y: (x + y, y))
    with pytest.raises(tw.Error, match="axis b is not in brackets"):
        kernel(ones(2), ones(3))


def test_an_axis_that_must_fit_one_tile_states_the_limit():
    kernel = tw.kernel("[n] -> [n]")(lambda x: tl.sort(x))
    with pytest.raises(tw.Error, match=r"(?s)axis n has to fit one tile.*262144.*tl\.sort"):
        kernel.compile(tw.spec(2**20, tw.float32))


@pytest.mark.costly
def test_any_text_gives_a_result_or_an_error():
    generator, results = random.Random(0), 0
    tokens = [*"aab  ,+()[]120", "...", "->", "(a b)", "[b]", " a", " b", "\n", "\0", "-", "."]
    operations = ein.id, ein.sum, ein.add, ein.argmax, ein.flip, ein.dot, ein.get_at, ein.add_at
    for _ in range(3000):
        text = "".join(generator.choices(tokens, k=generator.randint(0, 7)))
        shapes = generator.choices([(), (2,), (0,), (2, 2), (4, 1)], k=text.count(",") + 1)
        sizes = generator.choice([{}, {}, {"b": 2}, {"a": (2, 2)}])
        try:
            generator.choice(operations)(text, *(np.zeros(s, int) for s in shapes), **sizes)
            results += 1
        except tw.Error:
            pass
    assert 20 < results < 1000
