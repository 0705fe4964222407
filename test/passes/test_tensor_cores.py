"""What keeps the tensor cores busy, as seen in the code that Triton and ptxas make."""

import math
import subprocess
import sys

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl


@tw.kernel("b... m [d], b... [n d], b... [n e] -> b... m [e]")
def attention(q, k, v, *, scale, window=None):
    scores = tl.dot(q, tl.trans(k)) * scale
    if window is not None:
        behind = tl.index("m")[:, None] - tl.index("n")
        scores = tl.where((behind >= 0) & (behind < window), scores, -math.inf)
    return tl.dot(tl.softmax(scores, axis=-1).to(v.dtype), v)


@tw.kernel("b... m [k], b... [k] n, n -> b... m n")
def linear(x, weight, bias):
    return tl.dot(x, weight) + bias


def half(*shape):
    return tw.spec(shape, tw.float16)


def ptxas_notes(compiled, folder):
    (folder / "kernel.ptx").write_text(compiled.ptx)
    ask = "from triton.backends.nvidia.compiler import get_ptxas; print(get_ptxas(90).path)"
    ptxas = subprocess.run([sys.executable, "-c", ask], check=True, capture_output=True, text=True)
    command = [ptxas.stdout.strip(), "-v", "-arch=sm_90a", "kernel.ptx"]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stderr


@pytest.mark.costly
@pytest.mark.parametrize("persistent", [False, True])
def test_an_epilogue_costs_the_loop_nothing(persistent, tmp_path):
    kernel = linear.configure(m=128, n=256, k=64, warps=8, stages=3, persistent=persistent)
    compiled = kernel.compile(half(4, 2048, 2048), half(4, 2048, 2048), half(2048))
    scheduled = compiled.stages["tile-schedule"]
    assert scheduled.index("tile.dot") < scheduled.index('"tile.load"')
    assert compiled.spills == 0
    assert "serialized" not in ptxas_notes(compiled, tmp_path)


@pytest.mark.costly
@pytest.mark.parametrize(("keys", "loops"), [(1024, 1), (1000, 2)])
def test_whole_tiles_of_keys_need_no_last_iteration(keys, loops):
    kernel = attention.configure(m=64, n=64, warps=4, stages=2, splits=1, persistent=False)
    compiled = kernel.compile(half(8, 1024, 64), *[half(8, keys, 64)] * 2, scale=0.125)
    assert compiled.stages["ttir"].count("scf.for") == loops


@pytest.mark.costly
def test_the_copies_of_both_operands_share_a_launch(backend, rng):
    kernel = linear.configure(m=64, n=64, k=64, warps=4, stages=3, splits=1, repack=True)
    shapes = (70, 133), (133, 261), (261,)
    x, weight, bias = (rng.standard_normal(shape).astype(np.float16) for shape in shapes)
    expected = x.astype(np.float64) @ weight + bias
    np.testing.assert_allclose(backend.run(kernel, x, weight, bias), expected, rtol=2e-3, atol=2e-3)
    assert len(kernel.compile(*(half(*shape) for shape in shapes)).cubins) == 2


@pytest.mark.costly
def test_an_operand_that_starts_off_16_bytes_is_copied():
    aligned = np.empty(2048 * 2048 + 8, np.float16)
    x = aligned[1:-7].reshape(2048, 2048)
    assert linear.compile(x, x, aligned[:2048]).config["repack"]


@pytest.mark.costly
@pytest.mark.parametrize(("columns", "grids"), [(520, 2), (512, 1)])
def test_the_wider_operand_is_copied_if_its_rows_straddle_sectors(backend, rng, columns, grids):
    kernel = linear.configure(m=64, n=256, k=64, warps=4, stages=3, splits=1, repack=True)
    shapes = (70, 136), (136, columns), (columns,)
    x, weight, bias = (rng.standard_normal(shape).astype(np.float16) for shape in shapes)
    expected = x.astype(np.float64) @ weight + bias
    np.testing.assert_allclose(backend.run(kernel, x, weight, bias), expected, rtol=2e-3, atol=2e-3)
    assert len(kernel.compile(*(half(*shape) for shape in shapes)).cubins) == grids
