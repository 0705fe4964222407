"""What would silently do nothing or the wrong thing, and the remedies for others' habits."""

import contextvars
import datetime
import random
import time
import uuid

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.arranged import tiled

TABLE = tuple(range(2000))


def run(application, n=2):
    x = np.ones(4, np.float32)
    tiled(application, (x, n), 4)(x, n)
    return x.tolist()


def misspelt(x, n):
    y = x * 2


def to_a_number(x, n):
    n = x * 2


def in_a_helper(x, n):
    misspelt(x, n)


@pytest.mark.parametrize("application", [misspelt, to_a_number, in_a_helper])
def test_an_application_that_writes_nothing_is_refused(application):
    with pytest.raises(tw.Error, match=r"(?s)writes no array.*parameters: x$") as caught:
        run(application)
    assert caught.value.spans[0].line == application.__code__.co_firstlineno


def test_an_application_may_only_print_or_assert(capsys):
    def asserts(x, n):
        assert x > 0

    def prints(x, n):
        print("n is", n)

    def checks(x, n):
        tl.device_assert(n > 0)

    assert run(asserts) == run(prints) == run(checks) == [1] * 4
    assert "n is 2" in capsys.readouterr().out


def test_a_constant_may_turn_a_write_off():
    def application(x, mode):
        if mode == "on":
            x += 1

    assert (run(application, "on"), run(application, "off")) == ([2] * 4, [1] * 4)


def test_a_write_in_a_helper_counts():
    def double(tile):
        tile *= 2

    assert run(lambda x, n: double(x)) == [2] * 4


@pytest.mark.parametrize(
    "compare",
    [
        lambda n: range(n) == range(2),
        lambda n: range(2) != range(n),
        lambda n: tl.range(2) == range(n),
        lambda n: [range(n)] == [range(2)],
        lambda n: range(n) in (range(2), range(3)),
        lambda n: range(n) in {range(2), range(3)},
        lambda n: f"{n}" == "2",
        lambda n: f"{n}" != f"{n + 0}",
        lambda n: f"{n}" in ("1", "2"),
        lambda n: str(f"{n}") == "2",
        lambda n: f"a{f'{n}'}" == "a2",
    ],
)
def test_a_run_time_range_or_text_cannot_be_compared(compare):
    def application(x, n):
        x += compare(n)

    with pytest.raises(tw.Error, match=r"range cannot be compared|can only be printed"):
        run(application)


def test_known_ranges_are_compared_as_in_python():
    def application(x, n):
        x += (tl.range(3) == range(3)) + 2 * (tl.static_range(0) == tl.range(4, 2))

    assert run(application) == [4] * 4


def test_both_sides_of_a_branch_may_give_one_range():
    def application(x, n):
        for _ in range(n) if n > 1 else range(0, n, 1):
            x += 1

    assert run(application) == [3] * 4


def indexing(iterations):
    def application(x, n):
        total = 0
        for iteration in range(iterations):
            total += TABLE[iteration]
        x *= total

    return application


def appending(iterations):
    def application(x, n):
        items, iteration = [], 0
        while iteration < iterations:
            items.append(iteration)
            iteration += 1
        x *= sum(items)

    return application


@pytest.mark.costly
@pytest.mark.parametrize("loop", [indexing, appending])
def test_the_limit_of_unrolled_iterations_is_exact_and_named(loop):
    assert run(loop(1024)) == [1023 * 512] * 4
    with pytest.raises(tw.Error, match="limit of 1,024 iterations"):
        run(loop(1025))


def test_another_mistake_in_a_long_loop_does_not_blame_the_limit():
    def application(x, n):
        for _ in range(2000):
            x += missing  # noqa: F821

    with pytest.raises(tw.Error, match="not defined") as caught:
        run(application)
    assert caught.value.remedy is None


def test_nested_loops_past_the_limit_are_refused_at_once(capsys):
    def application(x, n):
        for _i in tl.static_range(30):
            for _j in tl.static_range(30):
                for k in tl.static_range(30):
                    tl.static_print(k)

    with pytest.raises(tw.Error, match="20,000 statements"):
        run(application)
    assert not capsys.readouterr().out


def test_an_inner_loop_that_shrinks_is_not_judged_by_its_first_run():
    def application(x, n):
        total = 0
        for i in tl.static_range(60):
            for _ in tl.static_range(1000 >> i):
                total += 1
        x *= total

    assert run(application) == [sum(1000 >> i for i in range(60))] * 4


@pytest.mark.parametrize(
    ("habit", "remedy"),
    [
        (lambda x: tl.sum(x, 0, keepdims=True), "write `keep_dims=`"),
        (lambda x: x.max(0, keepdim=True), "write `keep_dims=`"),
        (lambda x: x.sum(dim=0), "write `axis=`"),
        (lambda x: tl.sort(x, axis=0), "write `dim=`"),
        (lambda x: x.astype(tl.float32), "use `.to(dtype)`"),
        (lambda x: (x + 1).float(), "use `.to(tl.float32)`"),
    ],
)
def test_another_librarys_spelling_gets_ours(habit, remedy):
    for make in (lambda: run(lambda x, n: habit(x)), lambda: tw.fuse(habit)(np.ones(4))):
        with pytest.raises(tw.Error) as caught:
            make()
        assert (caught.value.remedy, caught.value.spans[0].file) == (remedy, __file__)


@pytest.mark.parametrize(
    "source",
    [random.random, np.random.rand, np.random.default_rng(0).random, time.perf_counter],
    ids=["Python's", "NumPy's", "a captured generator", "a clock"],
)
def test_a_number_that_would_be_drawn_only_once_is_refused(source):
    with pytest.raises(tw.Error, match="would run only once"):
        tw.kernel("n -> n")(lambda x: x + source())(np.zeros(1))


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.default_rng().random(),
        lambda: np.random.default_rng(seed=None).random(),
        lambda: np.random.Generator(np.random.PCG64()).random(),
        lambda: np.random.RandomState().rand(),
        lambda: random.Random().random(),
        lambda: datetime.datetime.now().microsecond,
        lambda: uuid.uuid4().int % 2,
    ],
)
def test_a_generator_with_no_seed_is_refused(draw):
    with pytest.raises(tw.Error, match="would run only once"):
        tw.kernel("n -> n")(lambda x: x + draw())(np.zeros(1))


def test_a_draw_of_pytorch_is_refused():
    torch = pytest.importorskip("torch")
    with pytest.raises(tw.Error, match="would run only once"):
        tw.kernel("n -> n")(lambda x: x + torch.randn(1).item())(np.zeros(1))


def test_a_body_may_seed_its_own_generator_and_read_a_context_variable():
    factor = contextvars.ContextVar("factor")
    kernel = tw.kernel("n -> n")(lambda x: x + random.Random(1).random() * factor.get())
    for value in (1, 2):
        factor.set(value)
        assert kernel(np.zeros(1)) == random.Random(1).random() * value
