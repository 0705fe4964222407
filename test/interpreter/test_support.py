"""The `backend` fixture has to be right, since most other tests stand on it."""

import ml_dtypes
import numpy as np
import pytest

from support.arrays import clone
from support.backends import Gpu
from support.stages import assert_same


def test_a_clone_keeps_strides_alignment_and_aliasing():
    base = np.arange(40, dtype=np.int16)
    originals = [base[1:25].reshape(4, 6).T, base[::-3], np.broadcast_to(base[5:6], (3, 2))]
    copies = clone(originals)
    for copy, original in zip(copies, originals, strict=True):
        np.testing.assert_array_equal(copy, original)
        assert copy.strides == original.strides
        assert copy.ctypes.data % 256 == original.ctypes.data % 256
        assert copy.flags.writeable == original.flags.writeable
    copies[0][4, 0] = -1
    assert (copies[2] == -1).all()
    assert base[5] == 5


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.uint32, np.bool_])
def test_tensors_stand_for_their_arrays(dtype):
    pytest.importorskip("torch")
    base = (np.arange(24) % 3).astype(dtype)
    x, y, expected = base[1:13].reshape(3, 4).T, base[1:5], base.copy()
    expected[1:5] = expected[5:9]

    def function(x, *, out):
        assert (x.stride(), x.data_ptr()) == ((1, 4), out[0].data_ptr())
        out[0].copy_(x[:, 1])
        return out[0], x.clone(), x[0, 0].clone(), out[1].clone()

    same, new, scalar, empty = Gpu("cpu").call(function, x, out=(y, np.zeros((0, 2), dtype)))
    np.testing.assert_array_equal(base, expected)
    np.testing.assert_array_equal(new, x, strict=True)
    assert same is y
    assert (scalar.shape, scalar[()], empty.shape) == ((), x[0, 0], (0, 2))


def test_a_write_outside_the_arrays_is_noticed():
    pytest.importorskip("torch")
    with pytest.raises(AssertionError, match="outside its arrays"):
        Gpu("cpu").call(lambda x: x.as_strided((5,), (1,)).zero_(), np.ones(4, np.float32))


@pytest.mark.parametrize(
    ("dtype", "wrong"), [(np.int32, 101), (np.float32, 100.1), (np.float16, np.nan)]
)
def test_a_changed_element_is_noticed(dtype, wrong):
    expected = np.full(50, 100, dtype)
    actual = expected.copy()
    assert_same([actual], [expected], 2e-5, "nothing")
    actual[7] = wrong
    with pytest.raises(AssertionError, match="some pass changed argument 0"):
        assert_same([actual], [expected], 2e-5, "some pass")
