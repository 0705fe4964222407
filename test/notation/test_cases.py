"""Inputs that break other tile compilers, through whole-axis kernels."""

import linecache
import math
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
import tilewright.language as tl
from tilewright import ein

NAN, INF = math.nan, math.inf
GRID = np.arange(12.0).reshape(3, 4)

row_sums = tw.kernel("m [n] -> m")(lambda x: tl.sum(x, 1))
matmul = tw.kernel("m [k], [k] n -> m n")(lambda a, b: tl.dot(a, b))
add = tw.kernel("... -> ...")(lambda x, *, amount: x + amount)
reverse = tw.kernel("[n] -> [n]")(lambda x: tl.flip(x))


@pytest.mark.parametrize(
    ("body", "values", "expected"),
    [
        (lambda x: tl.mean((x - tl.mean(x)) ** 2), [1, 2, 3], 2 / 3),
        (lambda x: tl.max(x), [-3, -1, -2], -1),
        (lambda x: tl.sum(tl.exp(x)), [0, 0, 0], 3),
        (lambda x: tl.max(x), [NAN, 6, 8], NAN),
        (lambda x: tl.argmax(x), [NAN, 6, 8], 0),
        (lambda x: tl.argmax(x), [5, 5, 1], 0),
        (lambda x: tl.argmax(x), [-INF] * 3, 0),
    ],
)
@pytest.mark.parametrize("tile", [2, 4])
def test_out_of_bounds_nan_and_ties(backend, body, values, expected, tile):
    kernel = tw.kernel("b... [n] -> b...")(body).configure(n=tile, b=2)
    result = backend.run_once(kernel, np.array([values] * 3, np.float32))
    assert_allclose(result, [expected] * 3, rtol=1e-6)


def test_out_of_bounds_of_a_dot(backend):
    kernel = tw.kernel("m [k], [k] n -> m n")(lambda a, b: tl.exp(a) @ tl.exp(b))
    result = backend.run(kernel, np.zeros((16, 17), np.float32), np.zeros((17, 16), np.float32))
    assert_array_equal(result, 17)


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (GRID.T, [12, 15, 18, 21]),
        (GRID[:, ::2], [2, 10, 18]),
        (np.broadcast_to(np.ones(1), (1, 128)), [128]),
        (GRID.ravel()[1:].reshape(1, 11), [66]),
        (np.zeros((5, 0)), [0] * 5),
    ],
)
def test_layouts_and_edges(backend, x, expected):
    assert_array_equal(backend.run_once(row_sums, x), expected)


def test_empty_and_small_dots(backend):
    def ones(*shape):
        return np.ones(shape, np.float32)

    assert_array_equal(
        backend.run_once(matmul, ones(3, 0), ones(0, 4)), 0 * ones(3, 4), strict=True
    )
    assert_array_equal(
        backend.run_once(matmul, ones(3, 5), ones(5, 1)), 5 * ones(3, 1), strict=True
    )


def test_outputs_that_cannot_be_written():
    x = np.ones(4)
    with pytest.raises(tw.Error, match="overlap"):
        add(x, amount=1, out=np.lib.stride_tricks.as_strided(np.ones(1), (4,), (0,)))
    with pytest.raises(tw.Error, match="read-only"):
        add(x, amount=1, out=np.frombuffer(bytes(32)))


def test_tuning_adds_once_in_place(backend):
    x = np.ones(1000, np.float32)
    backend.run_once(add.configure(tuning="quick"), x, amount=1, out=x)
    assert_array_equal(x, 2)


def test_an_array_reversed_onto_itself(backend):
    x = np.arange(2**20, dtype=np.int32)
    backend.run_once(reverse, x, out=x)
    assert_array_equal(x, np.arange(2**20)[::-1])


def test_an_edited_helper_changes_the_result_and_its_type(backend):
    def combine(x, y):
        return x * y

    kernel = tw.kernel("n, n -> n")(lambda x, y: combine(x, y))
    x, y = np.array([2]), np.array([3])
    assert_array_equal(backend.run_once(kernel, x, y), np.array([6]), strict=True)
    combine.__code__ = (lambda x, y: x + y + 0.5).__code__
    assert_array_equal(backend.run_once(kernel, x, y), np.float32([5.5]), strict=True)


def test_equal_constants_are_told_apart():
    @tw.kernel("n -> n")
    def filled(x, *, value: tl.constexpr):
        return tl.full(x.shape, value)

    results = [filled(np.zeros(1, int), value=value) for value in (1, 1.0, True, 0.0, -0.0)]
    assert [result.dtype.kind for result in results[:3]] == ["i", "f", "b"]
    assert [np.signbit(result[0]) for result in results[3:]] == [False, True]


def test_integer_division(backend):
    kernel = tw.kernel("n, n -> n, n")(lambda x, y: divmod(x, y))
    x, y = np.array([-7, 7, *range(-64, -56)]), np.array([2, -2, *[32] * 8])
    assert_array_equal(backend.run(kernel, x, y), divmod(x, y))


def test_precision(backend):
    x = np.full((16, 16), 1 + 2**-12, np.float32)
    assert_array_equal(backend.run_once(matmul, x, np.eye(16, dtype=np.float32)), x)
    mean = tw.kernel("[n] ->")(lambda x: tl.mean(x))
    assert backend.run_once(mean, np.full(1024, 100, np.float16)) == 100
    assert backend.run_once(add, np.array([255]), amount=1, out_dtype=tw.bool).all()
    halves = np.array([2.5, 256], ml_dtypes.bfloat16)
    assert backend.run_once(add, halves[:1], amount=2) == 4.5
    assert backend.run_once(add, halves[1:], amount=1) == 256


@pytest.mark.parametrize("amount", [0, 1, 2**31, 2**40, 0.1])
def test_scalars_are_exact(backend, amount):
    assert backend.run_once(add, np.zeros(1, type(amount)), amount=amount)[0] == amount


def test_a_floored_quotient_indexes(backend):
    kernel = tw.kernel("[v], n -> n")(lambda table, at: tl.gather(table, at // 32 + 3, 0))
    assert_array_equal(backend.run(kernel, np.arange(8) * 10, np.arange(-64, -56)), [10] * 8)


def test_a_slice_of_a_tile(backend):
    kernel = tw.kernel("[8] -> [3]")(lambda x: (x * x)[2:5])
    assert_array_equal(backend.run(kernel, np.arange(8)), [4, 9, 16])


def test_an_atomic_sum(backend):
    cell, at = np.full(1, 5, np.float32), np.zeros(120, np.int64)
    ones = np.ones(120, np.float32)
    assert (
        backend.call(lambda *arrays: ein.add_at("[c], n, n -> [c]", *arrays), cell, at, ones) == 125
    )


def test_python_keeps_its_meaning(backend):
    def helper(x):
        total = x * 50
        return total + total

    def last(x, *, iterations):
        total = x + 1
        for i in range(iterations):
            x = helper(x) + i
        return total * 10 + i

    x = np.zeros(1, np.int64)
    assert backend.run_once(tw.kernel("n -> n")(lambda x: last(x, iterations=3)), x) == 12
    with pytest.raises(tw.Error, match=r"(?s)`i` is not available.*return total"):
        tw.kernel("n -> n")(last)(x, iterations=3)


def test_a_kernel_from_a_cell_or_from_exec(monkeypatch):
    text = "kernel = tw.kernel('n -> n')(lambda x: x + 1)\nresult = kernel(x)\n"
    names = {"tw": tw, "x": np.zeros(1)}
    with pytest.raises(tw.Error, match=r"(?s)source.*help: .*file"):
        exec(text, names)
    monkeypatch.setitem(
        linecache.cache, "<cell>", (len(text), None, text.splitlines(True), "<cell>")
    )
    exec(compile(text, "<cell>", "exec"), names)
    assert names["result"] == 1


@pytest.mark.parametrize("warps", [1, 2, 4, 8, 16, 32])
def test_packed_inline_assembly(backend, warps):
    @tw.kernel("n -> n")
    def shifted(x):
        text = "and.b32 $0, $1, 0x1F1F1F1F; shl.b32 $0, $0, 3;"
        options = {
            "pack": 4,
            "result_shape_dtypes": [x],
            "reference": lambda elements: elements << 3,
        }
        return tl.elementwise_inline_asm(text, args=[x], constraints="=r,r", **options)[0]

    x = np.full(256, 3, np.uint8)
    assert_array_equal(backend.run_once(shifted.configure(warps=warps), x), 24)


@pytest.mark.parametrize(
    "body",
    [
        lambda x: tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r,r", [x], tl.int32, True, 1),
        lambda x: tl.inline_asm_elementwise("moov.b32 $0, $1;", "=r,r", [x], tl.int32, True, 1),
    ],
)
def test_bad_assembly_is_refused_at_its_line(body):
    with pytest.raises(tw.Error) as caught:
        tw.kernel("n -> n")(body).compile(tw.spec(128, tw.int32))
    span = caught.value.spans[0]
    assert (span.file, span.line) == (__file__, body.__code__.co_firstlineno)


def test_threads_get_their_own_results():
    kernel = tw.kernel("... -> ...")(lambda x, *, amount: x + amount)
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda n: kernel(np.zeros((n + 1,) * (n % 3)), amount=n).max(), range(8))
    assert list(results) == list(range(8))


def test_offsets_past_2_to_the_31(gpu):
    x = gpu.zeros((65537, 32768), dtype=gpu.int8, device="cuda")
    x[-1] = 7
    assert row_sums(x)[-1].item() == 229376
    rows = tw.kernel("[v] d, n -> n d")(lambda table, ids: tl.gather(table, ids[:, None], 0))
    ids = gpu.tensor([524288], dtype=gpu.int32, device="cuda")
    assert (rows(x.view(-1, 4096), ids) == 7).all()


@pytest.mark.parametrize("axis", range(2))
def test_70000_tiles_along_an_axis(gpu, axis):
    kernel = tw.kernel("m n -> m n")(lambda x: x + 1).configure(m=1, n=1)
    assert (kernel(gpu.zeros((70000, 2)[:: 1 - 2 * axis], device="cuda")) == 1).all()


def test_a_captured_call_replays(gpu):
    x, graph = gpu.zeros(100, device="cuda"), gpu.cuda.CUDAGraph()
    add(x, amount=1)
    with gpu.cuda.graph(graph):
        y = add(x, amount=1)
    x.fill_(5)
    graph.replay()
    assert (y == 6).all()
