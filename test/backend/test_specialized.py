"""What Triton makes of a specialised kernel. This needs no GPU."""

import re

import pytest

import tilewright as tw
import tilewright.language as tl
from support import attentions, runtime_kernels

MATRIX = tw.spec((1024, 1024), tw.float16)
HEADS = tw.spec((8, 1024, 128), tw.float16)


def assert_is_specialised(compiled):
    """Two groups of consumers and one that holds the producer, with no dot that runs in step."""
    assert compiled.cubin.startswith(b"\x7fELF")
    assert re.search(r"\.(reqntid|maxntid) 384\b", compiled.ptx)
    for instruction in ("setmaxnreg", "mbarrier.try_wait", "wgmma.wait_group.sync.aligned 1"):
        assert instruction in compiled.ptx
    assert not compiled.spills


@pytest.mark.costly
@pytest.mark.parametrize("warps", [4, 8], ids=["alternating", "two groups"])
def test_a_matmul(warps):
    assert_is_specialised(runtime_kernels.specialized_matmul(warps).compile(MATRIX, MATRIX))


@pytest.mark.costly
def test_attention():
    kernel = tw.kernel("b... m [d], b... [n d], b... [n e] -> b... m [e]")(attentions.readme)
    kernel = kernel.configure(m=128, n=128, warps=8, stages=2, splits=1, warp_specialize=True)
    assert_is_specialised(kernel.compile(HEADS, HEADS, HEADS, scale=0.1))


@pytest.mark.costly
@pytest.mark.parametrize("dtype", [tw.float8_e4m3fn, tw.int8], ids=str)
def test_a_factor_of_eight_bits_from_registers(dtype):
    @tw.kernel("m [k], n [k] -> m n")
    def product(a, b):
        return tl.dot(a.to(dtype), tl.trans(b))

    kernel = product.configure(m=128, n=64, k=64, warps=8, stages=2, splits=1, warp_specialize=True)
    ptx = kernel.compile(MATRIX, tw.spec(MATRIX.shape, dtype)).ptx
    assert re.search(r"wgmma.mma_async\S+k32\S+ \{[^}]+\}, \{", ptx)


@pytest.mark.costly
def test_exported_c_launches_the_threads_of_every_partition(tmp_path):
    _, source = runtime_kernels.specialized_matmul(8).export(tmp_path / "matmul", [MATRIX] * 2)
    assert re.search(r'_cubin, "matmul\w*", 384,', source.read_text())
