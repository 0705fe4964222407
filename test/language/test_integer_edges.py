"""Integers where a type or an axis ends: zero divisors, wide scalars and indices."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.assertions import on_a_fresh_gpu

DIVISIONS = {
    "x // x": lambda x: x // x,
    "x % x": lambda x: x % x,
    "7 % x": lambda x: 7 % x,
    "x * 3 // x": lambda x: x * 3 // x,
    "x // (x - x)": lambda x: x // (x - x),
    "x % (x * 0)": lambda x: x % (x * 0),
}


@pytest.mark.costly
@pytest.mark.parametrize("name", DIVISIONS)
@pytest.mark.parametrize("dtype", [np.int32, np.uint8])
def test_dividing_by_zero_gives_zero(backend, name, dtype):
    x = np.array([0, 1, 5], dtype)
    with np.errstate(divide="ignore"):
        expected = DIVISIONS[name](x)
    assert backend.run(tw.kernel("n -> n")(DIVISIONS[name]), x).tolist() == expected.tolist()


WRAPPING = {
    "add": lambda x, *, k: x + k,
    "from the left": lambda x, *, k: k - x,
    "maximum": lambda x, *, k: tl.maximum(x, k),
    "where": lambda x, *, k: tl.where(x > 1, x, k),
    "remainder": lambda x, *, k: -x % k,
}


@pytest.mark.parametrize("name", WRAPPING)
@pytest.mark.parametrize(("dtype", "k"), [(np.int8, 300), (np.int32, 2**31)])
def test_a_scalar_that_its_tile_cannot_hold_is_refused(backend, name, dtype, k):
    kernel, x = tw.kernel("n -> n")(WRAPPING[name]), np.ones(3, dtype)
    assert backend.call(kernel, x, k=100).dtype == dtype
    with pytest.raises(tw.Error, match=f"out of range for {dtype.__name__}"):
        backend.call(kernel, x, k=k)


def test_a_wide_scalar_is_taken_where_nothing_wraps(backend):
    x = np.array([1, -100], np.int8)
    kernel = tw.kernel("n -> n, n, n")(
        lambda x, *, k: (x.to(tw.int32) + k, tl.minimum(x, k), x // k)
    )
    results = [result.tolist() for result in backend.run(kernel, x, k=300)]
    assert results == [[301, 200], [1, -100], [0, -1]]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint32])
def test_a_negative_scalar_keeps_its_sign_beside_an_unsigned_tile(backend, dtype):
    x = np.array([0, 7], dtype)
    kernel = tw.kernel("n -> n, n")(lambda x, *, k: (tl.maximum(x, k), x // k))
    largest, quotient = backend.run(kernel, x, k=-2)
    assert largest.tolist() == [0, 7]
    assert quotient.tolist() == np.array([0, 7 // -2]).astype(dtype).tolist()
    with pytest.raises(tw.Error, match="out of range for uint64"):
        backend.call(kernel, x.astype(np.uint64), k=-2)
    with pytest.raises(tw.Error, match="out of range for int64"):
        backend.call(tw.kernel("n -> n")(lambda x, *, k: tl.minimum(x, k)), x, k=2**63)


@tw.kernel("[n], [p] -> [p]")
def picked(x, picks):
    return tl.gather(x, picks, 0)


@pytest.mark.costly
@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
@pytest.mark.parametrize("size", [5, 300])
def test_gather_counts_negative_indices_from_the_end(backend, dtype, size):
    x, picks = np.arange(size, dtype=np.float32), np.array([-1, 0, 4, -5], dtype)
    assert backend.run(picked, x, picks).tolist() == x[picks].tolist()
    fused = tw.fuse(lambda x, picks: tl.gather(x, picks, 0))
    assert backend.call(fused, x, picks).tolist() == x[picks].tolist()


def test_gather_takes_unsigned_indices_of_64_bits(backend):
    assert backend.run(picked, np.arange(5), np.uint64([4, 0])).tolist() == [4, 0]


@pytest.mark.parametrize("index", [5, -6])
def test_gather_refuses_an_index_out_of_range(index):
    with pytest.raises(tw.Error, match="an index is out of range"):
        picked(np.ones(5), np.array([0, index]))


def test_gather_asserts_on_a_gpu(gpu, tmp_path):
    (tmp_path / "picking.py").write_text("""import tilewright as tw, tilewright.language as tl
picked = tw.kernel("[n], [p] -> [p]")(lambda x, picks: tl.gather(x, picks, 0))
""")
    output = on_a_fresh_gpu(f"""
        import runpy
        picked = runpy.run_path({str(tmp_path / "picking.py")!r})["picked"]
        picked(torch.ones(5).cuda(), torch.tensor([0, 5]).cuda())
    """)
    assert "an index is out of range" in output
