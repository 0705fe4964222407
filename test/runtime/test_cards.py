"""Each target's own limits, and GPUs that have no target."""

import ctypes

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support import mock_cuda
from tilewright.backends.cuda.driver import Device
from tilewright.backends.cuda.triton import can_assemble
from tilewright.core.targets import TARGETS, nearest_target

KIB = 1024


@tw.kernel("m [k], [k] n -> m n")
def matmul(a, b):
    return tl.dot(a, b)


@tw.kernel("b... m [d], b... [n d], b... [n e] -> b... m [e]")
def attention(q, k, v, *, scale=0.125):
    return tl.dot(tl.softmax(tl.dot(q, tl.trans(k)) * scale, axis=-1).to(v.dtype), v)


@tw.kernel("b... [d], [d] -> b... [d]")
def norm(x, weight):
    x = x.to(tl.float32)
    return x * tl.rsqrt(tl.mean(x * x) + 1e-6) * weight


SHAPES = {matmul: [(4096, 4096)] * 2, attention: [(64, 2048, 64)] * 3, norm: [(8192, 4096), 4096]}
CARDS = {  # The bytes of shared memory in NVIDIA's programming guide, and the dot's instruction.
    "sm_75": (64 * KIB, "fma.rn"),
    "sm_87": (163 * KIB, "mma.sync"),
    "sm_103": (227 * KIB, "tcgen05.mma"),
    "sm_110": (227 * KIB, "tcgen05.mma"),
    "sm_120": (99 * KIB, "mma.sync"),
    "sm_121": (99 * KIB, "mma.sync"),
}


@pytest.mark.costly
@pytest.mark.parametrize("kernel", SHAPES, ids=lambda kernel: kernel.__name__)
@pytest.mark.parametrize("target", CARDS)
def test_kernels_fit_each_card_with_no_spills(kernel, target):
    specs = [tw.spec(shape, "float16") for shape in SHAPES[kernel]]
    if not can_assemble(TARGETS[target]):
        with pytest.raises(tw.Error, match=f"does not know {target}"):
            kernel.compile(*specs, target=target)
        return
    compiled, (shared_memory, dot) = kernel.compile(*specs, target=target), CARDS[target]
    assert f".target {target}" in compiled.ptx
    assert kernel is norm or dot in compiled.ptx
    assert compiled.spills == 0
    assert compiled.shared_memory <= shared_memory


@pytest.mark.parametrize(
    ("capability", "shared_memory", "expected"),
    [(88, 99, "sm_86"), (107, 227, "sm_89"), (130, 99, "sm_89"), (130, 64, "sm_75")],
)
def test_the_nearest_target_is_portable_and_fits(capability, shared_memory, expected):
    assert nearest_target(capability, shared_memory * KIB).name == expected


def pretend(monkeypatch, major, minor):
    attributes = {**mock_cuda._ATTRIBUTES, 75: major, 76: minor, 97: 227 * KIB}
    monkeypatch.setattr(mock_cuda, "_ATTRIBUTES", attributes)


def test_a_later_card_gets_ptx_and_a_warning(mock, torch, monkeypatch):
    def load_ptx(out, image):
        text = ctypes.string_at(image)
        assert text.startswith(b"module")  # The mock's PTX.
        mock._keep(out, mock_cuda.Function(b"4 1 0\n" + text))

    pretend(monkeypatch, 13, 0)
    mock.cuModuleLoadData = load_ptx
    with pytest.warns(RuntimeWarning, match="is an sm_130, and gets slower code, for sm_89"):
        result = norm.configure(warps=4, stages=1)(torch.full((2, 8), 3.0), torch.ones(8))
    np.testing.assert_allclose(result, 1, rtol=1e-5)


def test_a_card_before_turing_is_refused(mock, monkeypatch):
    pretend(monkeypatch, 7, 0)
    with pytest.raises(tw.Error, match="is an sm_70, and the oldest target is sm_75"):
        _ = Device.get(0).target


def test_a_ptxas_that_does_not_know_the_card(mock, monkeypatch, tmp_path):
    (tool := tmp_path / "ptxas").write_text("#!/bin/sh\necho \"'sm_100', 'sm_120'\"\n")
    tool.chmod(0o755)
    monkeypatch.setenv("TRITON_PTXAS_BLACKWELL_PATH", str(tool))
    pretend(monkeypatch, 11, 0)
    with pytest.warns(RuntimeWarning, match="for sm_89: upgrade Triton"):
        assert Device.get(0).target.name == "sm_89"
    assert can_assemble(TARGETS["sm_120"])
