"""An array of more than 2^31 elements, all of which a kernel reads, in each way to write one."""

import pytest

import tilewright as tw
import tilewright.language as tl

SHAPE = 65537, 32768


def arranged():
    def application(x, out):
        out = tl.sum(x, 1)

    def arrangement(x, out):
        return x.tile((2, -1)).squeeze(1), out.tile((2,))

    return tw.make(arrangement, application, (tw.Tensor(2), tw.Tensor(1)))


def built():
    with tw.Builder("row_sums") as b:
        x = b.array("x", ["m", "n"], tw.int8)
        b.array("out", ["m"], tw.int32).store(tl.sum(x, 1))
    return b.kernel


def whole_axes():
    return tw.kernel("m [n] -> m")(lambda x: tl.sum(x, 1))


@pytest.mark.parametrize("make", [arranged, built, whole_axes])
def test_row_sums_past_2_to_the_31(gpu, make):
    x = gpu.zeros(SHAPE, dtype=gpu.int8, device="cuda")
    x[-1] = 7
    rows, columns = (gpu.full((n,), -1, dtype=gpu.int32, device="cuda") for n in SHAPE)
    kernel = make()
    kernel(x, out=rows)
    kernel(x.T, out=columns)
    assert rows[-1] == 229376
    assert not rows[:-1].any()
    assert (columns == 7).all()
