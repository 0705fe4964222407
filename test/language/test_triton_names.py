"""What kernels that come from Triton expect of dtypes, tiles and libdevice."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.arranged import tiled
from support.tiles import check
from tilewright.language.extra import libdevice

DTYPES = [name for name in tl.__all__ if isinstance(getattr(tl, name), tl.dtype)]


def test_dtypes_answer_as_triton_s_do():
    theirs = pytest.importorskip("triton.language")
    questions = [name for name in dir(tl.dtype) if name.startswith(("is_", "get_"))]
    shared = [name for name in questions if hasattr(theirs.dtype, name)]
    assert {"is_floating", "is_int_signed", "is_fp8", "get_int_max_value"} < set(shared)
    for name in filter(vars(theirs).__contains__, DTYPES):
        ours, reference = getattr(tl, name), getattr(theirs, name)
        assert ours.primitive_bitwidth == reference.primitive_bitwidth
        for question in shared:
            if question.startswith("is_") or reference.is_int():
                assert getattr(ours, question)() == getattr(reference, question)(), (name, question)
    with pytest.raises(tw.Error, match="not an integer type"):
        tl.float32.get_int_max_value()


@pytest.mark.parametrize(("dtype", "least"), [(np.int8, -128), (np.float16, -np.inf)])
def test_a_body_that_branches_on_a_dtype(backend, dtype, least):
    def application(x, out):
        lowest = float("-inf") if x.dtype.is_floating() else x.dtype.get_int_min_value()
        out = tl.where(x > x.numel, x, lowest).to(out.type.element_ty)

    arguments = np.array([4, 5, 9], dtype), np.zeros(3, dtype)
    backend.run_once(tiled(application, arguments, 4), *arguments)
    assert arguments[1].tolist() == [least, 5, 9]


def test_conversions_and_logical_methods(backend):
    x = np.array([-2.5, -0.0, 0.5, 1.5], np.float32)
    cases = [
        (libdevice.float2int_rn, np.int32([-2, 0, 0, 2])),
        (libdevice.float2int_rz, np.int32([-2, 0, 0, 1])),
        (libdevice.float2int_rd, np.int32([-3, 0, 0, 1])),
        (libdevice.float2int_ru, np.int32([-2, 0, 1, 2])),
        (libdevice.float_as_int, x.view(np.int32)),
        (lambda a: libdevice.uint_as_float(libdevice.float_as_uint(a) & 0x7FFFFFFF), abs(x)),
        (libdevice.double_as_longlong, x.astype(np.float64).view(np.int64)),
        (lambda a: a.logical_and(a < 1), [True, False, True, False]),
        (lambda a: (a > 1).logical_or(a), [True, False, True, True]),
    ]
    check(backend, cases, x, once=True)


@pytest.mark.parametrize("library", ["numpy", "torch", "triton.language"])
def test_a_branch_on_another_library_s_dtype(library):
    theirs = pytest.importorskip(library)

    def application(x):
        x = (x.dtype == theirs.float16) + 2 * (theirs.int32 != x.dtype) + x.to(theirs.int8)

    for dtype, expected in ((np.float16, 3), (np.int32, 0), (np.float32, 2)):
        x = np.zeros(1, dtype)
        tiled(application, [x])(x)
        assert x == expected


def test_a_helper_may_keep_triton_s_decorator():
    @pytest.importorskip("triton").jit
    def cube(x):
        return x * x * x

    def application(x):
        x = cube(x)

    x = np.arange(3.0)
    tiled(application, [x])(x)
    assert x.tolist() == [0, 1, 8]
