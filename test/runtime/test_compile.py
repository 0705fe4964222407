"""`kernel.compile`, which needs no GPU, and the checks that every call gets."""

import threading
import traceback

import numpy as np
import pytest

import tilewright as tw
from support import runtime_kernels as kernels


def test_a_compiled_kernel_describes_itself(lowerings):
    specs = [tw.spec(4096, "float16")] * 3
    compiled = kernels.add().configure(warps=2).compile(*specs, target="sm_80")
    assert ".target sm_80" in compiled.ptx
    assert compiled.cubin.startswith(b"\x7fELF")
    assert (compiled.config["warps"], compiled.spills) == (2, 0)
    assert 0 < compiled.registers <= 255
    stages = list(compiled.stages)
    assert stages[:2] == ["source", "tile-inline"]
    assert stages[-5:] == ["convert-tile-to-triton", "ttir", "ttgir", "llir", "ptx"]

    again = kernels.add().configure(**compiled.config).compile(*specs, target="sm_80")
    assert (again.cubin, again.stages, len(lowerings)) == (compiled.cubin, compiled.stages, 1)
    assert again.timings.summary() == compiled.timings.summary()


@pytest.mark.parametrize(
    ("shape", "dtype"), [((-1,), "int8"), ((1.5,), "int8"), ((2,) * 17, "int8"), (3, "complex64")]
)
def test_a_bad_spec_is_refused(shape, dtype):
    with pytest.raises(tw.Error):
        tw.spec(shape, dtype)


def test_a_spec_cannot_run():
    with pytest.raises(tw.Error, match=r"kernel\.compile"):
        kernels.increment()(tw.spec(4, tw.float32))


def test_an_unknown_target_is_refused():
    with pytest.raises(tw.Error, match="unknown target 'sm_7'"):
        kernels.increment().compile(tw.spec(4, tw.float32), target="sm_7")


def test_an_error_shows_the_call_and_none_of_our_frames(monkeypatch):
    monkeypatch.delenv("TILEWRIGHT_TRACEBACK", raising=False)
    with pytest.raises(tw.Error, match="complex64") as caught:
        kernels.increment()(np.zeros(4, np.complex64))
    assert "kernels.increment()(np.zeros" in str(caught.value)
    assert [frame.filename for frame in traceback.extract_tb(caught.tb)] == [__file__]


def test_strides_that_split_elements_are_refused():
    records = np.zeros(4, [("flag", np.int8), ("value", np.float32)])
    with pytest.raises(tw.Error, match="do not step by whole"):
        kernels.increment()(records["value"])


def test_a_masked_array_is_refused():
    with pytest.raises(tw.Error, match="masked arrays"):
        kernels.increment()(np.ma.array([1.0, 2.0], mask=[False, True]))


def test_the_timings_include_tracing(mock):
    def slow(x):
        threading.Event().wait(0.25)
        return x

    def application(x):
        x = slow(x + 1)

    for kernel in tw.kernel("n -> n")(slow), kernels.elementwise(application, 1):
        front_end = kernel.compile(tw.spec(8, "float32")).timings[0]
        assert front_end.name == "front end"
        assert front_end.wall_time >= 0.25
