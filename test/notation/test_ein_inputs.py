"""What `tilewright.ein` takes besides arrays of floats, as einx does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
from tilewright import ein, jagged

TIMES = np.array([1700000001, 1700000003])
X = np.arange(24.0).reshape(2, 3, 4)


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "var", "std"])
@pytest.mark.parametrize(
    "x", [TIMES, TIMES.astype(np.int32), np.full(5, 255, np.uint8), X[0, 0] > 0]
)
def test_integers_are_reduced_as_in_numpy(backend, name, x):
    expected = getattr(np, name)(x)
    found = backend.call(getattr(ein, name), "[a]", x)
    assert found.dtype == expected.dtype
    assert_allclose(found, expected, rtol=1e-15)


def test_a_sum_of_bytes_passes_32_bits():
    assert ein.sum("[a]", np.full(18_000_000, 255, np.uint8)) == 18_000_000 * 255


def test_wide_integers_keep_their_digits_in_a_fraction(backend):
    assert_array_equal(backend.call(ein.divide, "a,", TIMES, 2), TIMES / 2)
    assert_array_equal(backend.call(ein.multiply, "a,", TIMES, 0.5), TIMES * 0.5)
    assert_allclose(backend.call(ein.softmax, "[a]", TIMES), 1 / (1 + np.exp([2, -2])))


def test_so_does_the_mean_of_a_jagged_row():
    assert jagged.mean(tw.Jagged(TIMES, np.array([0, 2]))).tolist() == [1700000002]


@pytest.mark.parametrize(
    ("expression", "fits"),
    [
        ("(a + b) c", True),
        ("(a + b + d) c", True),
        ("((a b) + d) (c e)", True),
        ("c (2 (a + b))", True),
        ("(2 (a + b)) c", False),
        ("(a + 6) c", False),
        ("(a + a) c", False),
        ("(a + b) (a + b)", False),
    ],
)
def test_parts_need_no_sizes_where_only_shapes_count(expression, fits):
    x = np.zeros((5, 4))
    assert ein.matches(expression, x) == fits
    if fits:
        assert ein.solve_shapes(f"{expression}, {expression}", x, None) == ((5, 4), (5, 4))


@pytest.mark.parametrize(
    "shift", [(1,), [1, -2], range(1, 3), np.array([2, 1]), np.array(1), (np.array(1), 2)]
)
def test_shifts_come_in_any_sequence(shift):
    assert_array_equal(ein.roll("a [b c]", X, shift=shift), np.roll(X, shift, (1, 2)))


def test_a_function_is_called_with_the_shape_that_it_should_make():
    assert_array_equal(ein.dot("a [b], [b] c -> a c", X[0], np.ones, c=2), X[0] @ np.ones((4, 2)))

    def bias(shape, name, arg_index):
        assert (shape, name, arg_index) == ((3,), "add", 1)
        return np.arange(3)

    assert_array_equal(ein.add("a b c, b", X, bias), X + np.arange(3)[:, None])
    with pytest.raises(tw.Error, match="nothing fixes the size of c"):
        ein.dot("a [b], [b] c -> a c", X[0], np.ones)


def test_numpys_arrays_join_a_tensor(backend):
    torch = pytest.importorskip("torch")
    tensor = torch.ones(4, device="cuda" if backend.is_gpu else "cpu")
    found = ein.add("a, a", X[0, 0, ::-1], tensor)
    assert found.device == tensor.device
    assert found.tolist() == [4, 3, 2, 1]
