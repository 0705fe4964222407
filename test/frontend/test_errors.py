"""Bad input gets a `tw.Error` at the user's line, before anything is written."""

import collections
import heapq
import linecache
import math

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.arranged import tiled
from tilewright import Symbol, Tensor

MISTAKES = []
TABLE, ARRAY = [1, 2], np.ones(4)


def refused(message):
    """The error is at the line that is marked `here`."""
    return lambda function: MISTAKES.append(pytest.param(function, message, id=function.__name__))


def line_of(error):
    return linecache.getline(error.spans[0].file, error.spans[0].line)


@refused("`y` is set by only one side of the run-time branch")
def one_branch(x, n):
    if n > 0:
        y = 1
    x = y  # here


@refused("cannot change a deque that was made before it")
def a_deque_in_a_loop(x, n):
    queue = collections.deque()
    for _ in range(n):
        queue.append(1)  # here
    x = len(queue)


@refused("cannot change a list that was made before it")
def a_list_changed_by_native_code(x, n):
    heap = []
    if n > 0:  # here
        heapq.heappush(heap, 1)
    x = len(heap)


def tally():
    marks = []
    return lambda: marks.append(1) or len(marks)  # here


@refused("cannot change a list that was made before it")
def a_list_in_a_closure(x, n):
    count = tally()
    if n > 0:
        count()
    x = count()


@refused("how much of `items` this loop leaves")
def the_rest_of_an_iterator(x, n):
    items = iter((1, 2, 3))
    for item in items:  # here
        if item > n:
            break
    x = sum(items)


@refused("known only at run time")
def the_truth_of_a_range(x, n):
    x = 1 if range(n) else 0  # here


@refused("`y` is not available after the run-time loop")
def only_in_a_loop(x, n):
    for i in range(n):
        y = i
    x = y  # here


@refused("`nowhere` is not defined")
def unknown_name(x, n):
    x = nowhere  # here  # noqa: F821


@refused("`y` is 'b' on one path and 'a' on another")
def strings_at_run_time(x, n):
    y = "a"
    if n:  # here
        y = "b"
    x = len(y)


@refused("`y` is .* on one path")
def shape_changes_in_a_loop(x, n):
    y = tl.zeros((4,))
    for _ in range(n):  # here
        y = tl.zeros((3,))
    x = y


@refused("neither true nor false")
def tile_as_a_condition(x, n):
    if x > 0:  # here
        x = 0


@refused("`try` is not supported")
def try_statement(x, n):
    try:  # here
        x = 1
    finally:
        x = 2


@refused("`with` is not supported")
def with_statement(x, n):
    with n:  # here
        x = 1


@refused("`yield` is not supported")
def generator(x, n):
    return
    yield x  # here


@refused("`global` is not supported")
def global_statement(x, n):
    global TABLE  # here
    TABLE = x


@refused("cannot change a list from outside")
def changes_a_global(x, n):
    TABLE.append(3)  # here


@refused("cannot change a list that was made before it")
def changes_a_list_in_a_loop(x, n):
    items = []
    for i in range(n):
        items.append(i)  # here


@refused("index of a list must be known at compile time")
def run_time_index(x, n):
    x = TABLE[n]  # here


@refused("`get` cannot take run-time values")
def run_time_key(x, n):
    x = {2: 5}.get(n, 0)  # here


@refused("(?s)`math.exp` cannot take run-time values.*use tl.exp")
def math_module(x, n):
    x = math.exp(x)  # here


@refused("`locals` is not supported")
def introspection(x, n):
    x = locals()["n"]  # here


@refused("`is` cannot compare")
def identity(x, n):
    x = (n > 0) is True  # here


@refused("ZeroDivisionError")
def python_fails(x, n):
    x = 1 // (len(TABLE) - 2)  # here


@refused("ValueError: no such mode")
def raises(x, n):
    raise ValueError("no such mode")  # here


@refused("`raise` is not supported in a run-time")
def raises_at_run_time(x, n):
    if n < 0:
        raise ValueError  # here


@refused("assertion failed: too short")
def constant_assertion(x, n):
    assert x.shape[0] > 4, "too short"  # here


@refused("assertion failed: 0 < n < 2")
def assertion_on_an_argument(x, n):
    x = 7
    assert 0 < n < 2  # here


@refused("returns a value on only some")
def some_returns(x, n):
    def pick():
        if n:
            return 1
        return None  # here

    x = pick()


@refused("recursion of `down` does not end")
def recursion(x, n):
    def down(k):
        return 0 if k == 0 else down(k - 1)  # here

    x = down(n)


@refused("cannot call `lambda`: missing a required argument")
def too_few_arguments(x, n):
    x = (lambda a, b: a)(x)  # here


@refused("cannot unpack 2 values into 3")
def unpacking(x, n):
    a, b, c = x, n  # here


@refused("unrolling takes this kernel past")
def huge_unrolled_loop(x, n):
    for _ in tl.static_range(10**12):  # here
        x += 1


@refused("this loop never ends")
def endless(x, n):
    while True:  # here
        x += 1


@refused("cannot call another kernel")
def launches(x, n):
    COPY(x, x)  # here


@refused("cannot be changed in place")
def changes_a_tile(x, n):
    y = x + 1
    y[0] = 1  # here


@refused("expected a tile or a number, not ndarray")
def captured_array(x, n):
    x = x + ARRAY  # here


@refused("only integers can be added to a data_ptr")
def pointer(x, n):
    tl.atomic_add(x.source.data_ptr() + 0.5, 1)  # here


@refused("an application returns nothing")
def returns_its_result(x, n):  # here
    return x + n


@pytest.mark.parametrize(("application", "message"), MISTAKES)
def test_a_mistake_in_a_body(application, message):
    x = np.ones(4, np.float32)
    with pytest.raises(tw.Error, match=message) as caught:
        tiled(application, (x, 2), 4)(x, 2)
    assert "# here" in line_of(caught.value)
    assert x.tolist() == [1] * 4
    assert TABLE == [1, 2]


def test_an_error_shows_carets_the_calls_and_a_remedy():
    def inner(value):
        return 1 + math.sqrt(value)

    def application(x):
        x = inner(x) * 2

    x = np.ones(4)
    with pytest.raises(tw.Error) as caught:
        tiled(application, [x])(x)
    line = inner.__code__.co_firstlineno + 1
    assert str(caught.value).splitlines() == [
        f"{__file__}:{line}:20: `math.sqrt` cannot take run-time values",
        "    return 1 + math.sqrt(value)",
        "               ^^^^^^^^^^^^^^^^",
        f"{__file__}:{line + 3}:13: called from here",
        "    x = inner(x) * 2",
        "        ^^^^^^^^",
        "help: use tl.sqrt",
    ]
    assert not [entry for entry in caught.traceback if "tilewright/frontend" in str(entry.path)]


def test_an_assertion_on_data_stops_the_interpreter():
    def application(x):
        assert x >= 0, "negative"

    kernel = tiled(application, [np.ones(1)], 4, other=-1)
    kernel(np.ones(5))
    with pytest.raises(tw.Error, match="negative"):
        kernel(np.array([1.0, -1.0]))


def copy(x, out):
    out = x  # copy


def scale(x, factor, out):
    out = x * factor


def multiply(a, b, out):
    acc = 0.0
    for k in range(a.shape[0]):
        acc += tl.dot(a[k], b[k])  # multiply
    out = acc


def panels(a, b, out):
    a, b = a.tile((16, 16)).tile((1, -1)), b.tile((16, 16)).tile((-1, 1))
    a.dtype, b.dtype = a.dtype.squeeze(0), b.dtype.squeeze(1)
    return a, b, out.tile((16, 16))


def squeezed(x, out):
    return x.squeeze(0), out  # squeezed


def each(*shape):
    return lambda *tensors: [x.tile(shape) if x.ndim else x for x in tensors]


N, SIZE = Symbol("n"), Symbol("SIZE", constexpr=True, upper_bound=8, power_of_two=True)
COPY = tw.make(each(tw.block_size()), copy, (Tensor(1, dtype=tw.float64), Tensor(1)))
SIZED = tw.make(each(SIZE), scale, (Tensor(shape=(N,)), Tensor(0), Tensor(shape=(2 * N,))))
ROWS = tw.make(each(1, -1), copy, (Tensor(2), Tensor(2)))
GRID = tw.make(each(1, 1), copy, (Tensor(2), Tensor(2)))
SAME = tw.make(each(4), copy, (Tensor(shape=(N,)), Tensor(shape=(N,))))
SQUEEZED = tw.make(squeezed, copy, (Tensor(2), Tensor(1)))
MATMUL = tw.make(panels, multiply, (Tensor(2), Tensor(2), Tensor(2)))
ones = np.ones


@pytest.mark.parametrize(
    ("call", "message", "line"),
    [
        (lambda out: COPY(out[0]), "is missing 'out'", "COPY("),
        (lambda out: COPY(ones(4), out[0], 1), "takes 2 arguments, not 3", "COPY("),
        (lambda out: COPY(ones(4), out[0], x=1), "two values for 'x'", "COPY("),
        (lambda out: COPY(ones(4), out[0], size=1), "no parameter or symbol 'size'", "COPY("),
        (lambda out: COPY(ones(4), out), "'out' must have rank 1", "COPY("),
        (lambda out: COPY(ones(4, "f4"), out[0]), "must have dtype float64", "COPY("),
        (lambda out: COPY([1, 2, 3, 4], out[0]), "must be an array", "COPY("),
        (lambda out: COPY(ones(5), out[0]), "grids disagree", "# copy"),
        (lambda out: GRID(ones((4, 3)), out), r"'out' has \(3, 4\), but 'x' has \(4, 3", "# copy"),
        (lambda out: ROWS(ones((3, 5)), out), r"x.shape\[1\] is 5", "# copy"),
        (lambda out: SAME(ones(3), out[0]), r"is 4, but must equal x.shape\[0\]", "SAME("),
        (lambda out: SIZED(ones(2), 1, out[0]), "is missing 'SIZE'", "SIZED("),
        (lambda out: SIZED(ones(3), 1, out[0], SIZE=8), "is 4, but must be 6", "SIZED("),
        (lambda out: SIZED(ones(2), 1, out[0], SIZE=16), "between 0 and 8", "SIZED("),
        (lambda out: SIZED(ones(2), 1, out[0], SIZE=6), "a power of two", "SIZED("),
        (lambda out: SIZED(ones(2), 1, out[0], SIZE=4.0), "integer", "SIZED("),
        (lambda out: SIZED(ones(2), "1", out[0], SIZE=4), "must be a number", "SIZED("),
        (lambda out: SQUEEZED(ones((2, 4)), out[0]), "its size is 2, not 1", "# squeezed"),
        (lambda out: MATMUL(ones((3, 5)), ones((6, 4)), out), "is 5 and .* is 6", "# multiply"),
    ],
)
def test_a_bad_call(call, message, line):
    out = np.zeros((3, 4))
    with pytest.raises(tw.Error, match=message) as caught:
        call(out)
    assert line in line_of(caught.value)
    assert not out.any()


def test_sizes_are_checked_after_a_good_call_too(backend):
    out = np.zeros((3, 4))
    backend.run_once(ROWS, ones((3, 4)), out)
    backend.run_once(MATMUL, ones((3, 5), "f4"), ones((5, 4), "f4"), out)
    with pytest.raises(tw.Error, match="has size 5"):
        backend.run_once(ROWS, ones((3, 5)), out)
    with pytest.raises(tw.Error, match="a dot runs along"):
        backend.run_once(MATMUL, ones((3, 5), "f4"), ones((6, 4), "f4"), out)
    assert (out == 5).all()


VECTORS = Tensor(1), Tensor(1)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: tw.make(each(4), scale, VECTORS), "there are 2 views"),
        (lambda: tw.make(panels, copy, VECTORS), "cannot call the arrangement with 2"),
        (lambda: tw.make(each(4), copy, (1, 1)), "must hold Tensors"),
        (lambda: tw.make(lambda x, y: (x, None), copy, VECTORS), "must be a Tensor"),
        (lambda: tw.make(lambda x, y: (x, y.tile((4,)).dtype), copy, VECTORS), "inner level"),
        (lambda: tw.make(lambda x, y: (x, x.tile(y.shape)), copy, VECTORS), "not among"),
        (lambda: tw.make(each(4), print, VECTORS), "must be a Python function"),
        (lambda: tw.make(each(4), copy, VECTORS, num_warps=3), "warps cannot be 3"),
        (lambda: tw.make(each(4), copy, VECTORS, num_warps=(4, 5)), "warps cannot be 5"),
        (lambda: tw.make(each(4), copy, VECTORS, num_stages=()), "at least one value"),
        (lambda: tw.make(each(4), copy, VECTORS, output_dir="."), "add caller"),
        (lambda: tw.make(each(4), copy, VECTORS, max_num_configs=0), "positive integer"),
        (lambda: tw.make(each(4), copy, (Tensor(1, jagged_dim=0), Tensor(1))), "jagged"),
        (lambda: tw.spec((-1,), tw.float32), "no array has shape"),
        (lambda: tw.tuning.load(__file__ + ".missing"), "cannot read"),
        (lambda: tw.jit(copy), "'x' has no view"),
    ],
)
def test_a_bad_kernel(mistake, message):
    with pytest.raises(tw.Error, match=message) as caught:
        mistake()
    assert caught.value.spans[0].line == mistake.__code__.co_firstlineno


def test_a_loop_that_would_pass_the_op_limit_is_refused_early(capsys):
    def application(x, out):
        for iteration in tl.static_range(2000):
            tl.static_print(iteration)
            out += tl.sigmoid(x) % 3 + x // 5

    with pytest.raises(tw.Error, match="more than 50,000 ops") as caught:
        tw.make(each(4), application, VECTORS)(ones(4), ones(4))
    assert "static_range" in line_of(caught.value)
    assert len(capsys.readouterr().out.split()) < 100
