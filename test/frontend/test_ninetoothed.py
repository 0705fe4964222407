"""NineToothed's `data_ptr` and its ahead-of-time kernels."""

import functools

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl


def in_fours(x, *others):
    x = x.tile((4,))
    return x, *(other.flatten().tile((-1,)).expand(x.shape) for other in others)


def test_an_atomic_on_the_first_element(backend):
    def application(x, total):
        tl.atomic_add(total.source.data_ptr(), tl.sum(x))

    total = np.zeros(1, np.float32)
    backend.run(
        tw.make(in_fours, application, (tw.Tensor(1), tw.Tensor(1))),
        np.arange(10, dtype=np.float32),
        total,
    )
    assert total.tolist() == [45]


LAYOUTS = {
    "rows": lambda memory: memory[:3, :4],
    "columns": lambda memory: memory[:4, :3].T,
    "steps": lambda memory: memory[::2, ::3],
}


@pytest.mark.costly
@pytest.mark.parametrize("layout", LAYOUTS)
def test_offsets_follow_the_strides(backend, layout):
    def application(x, counts):
        table = counts.source
        start = x // 4 * table.stride(0) + table.data_ptr()
        tl.atomic_add(start + x % 4 * table.stride(1), 1, mask=x != 5)

    x, memory = np.array([0, 11, 5, 6, 11, 3, 9]), np.zeros((5, 10), np.int32)
    expected = memory.copy()
    np.add.at(LAYOUTS[layout](expected), divmod(x[x != 5], 4), 1)
    counts = LAYOUTS[layout](memory)
    backend.run(tw.make(in_fours, application, (tw.Tensor(1), tw.Tensor(2))), x, counts)
    np.testing.assert_array_equal(memory, expected)


def test_a_tile_of_pointers_takes_new_axes(backend):
    def application(x, counts):
        rows = counts.source.data_ptr() + x * 2
        tl.atomic_add(rows[:, None] + tl.arange(0, 2), 1)

    kernel = tw.make(in_fours, application, (tw.Tensor(1), tw.Tensor(2)))
    backend.run(kernel, np.array([2, 0, 2]), counts := np.zeros((3, 2), np.int32))
    assert counts.tolist() == [[1, 1], [0, 0], [2, 2]]


@tw.jit
def poke(offsets: tw.Tensor(1).tile((8,)), x: tw.Tensor(1).tile((-1,))):
    pointer = x.source.data_ptr()
    for _ in range(x.source.shape[0]):
        pointer += 1
    tl.store(pointer - x.source.shape[0] + offsets, 1)


def test_a_pointer_reaches_no_memory_outside_its_array(backend):
    memory = np.zeros(12, np.int32)
    backend.run(poke, np.array([-2, -1, 0, 1, 4, 5, 6, 2**40]), memory[2:8:2])
    assert np.flatnonzero(memory).tolist() == [2, 6]


def test_a_pointer_into_a_reversed_array_is_refused():
    with pytest.raises(tw.Error, match="must not interleave or be reversed"):
        poke(np.array([0]), np.zeros(4, np.int32)[::-1])


def axpy(x, alpha, out):
    out += alpha * x


def premake(dtype, size=None, block=256):
    def arrangement(x, alpha, out):
        return x.tile((block,)), alpha, out.tile((block,))

    vector = functools.partial(tw.Tensor, shape=(size,), dtype=dtype)
    return arrangement, axpy, (vector(), tw.Tensor(0, dtype=tw.float32), vector())


def written(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.costly
def test_make_writes_c_for_the_caller_cuda(tmp_path):
    kernel = tw.make(*premake(tw.float16), caller="cuda", kernel_name="axpy", output_dir=tmp_path)
    assert written(tmp_path) == ["axpy.c", "axpy.h"]
    assert "float in_alpha" in (tmp_path / "axpy.h").read_text()
    kernel(np.ones(3, np.float16), np.array(2.0), out := np.ones(3, np.float16))
    assert out.tolist() == [3] * 3


@pytest.mark.costly
def test_build_exports_the_best_config_of_each_kind(tmp_path):
    configs = [
        ((tw.float16,), {"block": 1}, {"num_warps": 1}),
        ((tw.float16,), {"block": 1024}, {"num_warps": 4}),
        ((tw.float32, 3), {}, {}),
    ]
    options = {"meta_parameters": ["block"], "kernel_name": "axpy", "output_dir": tmp_path}
    kernel = tw.build(premake, configs, lazy=True, **options)
    assert not written(tmp_path)
    for dtype, size in ((tw.float16, None), (tw.float32, 3)):
        kernel(np.ones(3, dtype.numpy), 2.0, out := np.ones(3, dtype.numpy), dtype, size)
        assert out.tolist() == [3] * 3
    assert written(tmp_path)[1::2] == ["axpy_float16_None.h", "axpy_float32_3.h"]
    assert '_grid0", 128,' in (tmp_path / "axpy_float16_None.c").read_text()
    with pytest.raises(tw.Error, match="not built for these"):
        kernel(out, 2.0, out, tw.float32, 4)


def test_what_cannot_be_exported_is_said(tmp_path):
    def halves(x, out):
        return x.tile((2,)), out.tile((1,))

    def first(x, out):
        out = tl.max(x)

    options = {"caller": "cuda", "kernel_name": "pool", "output_dir": tmp_path}
    with pytest.warns(RuntimeWarning, match="no C is written"):
        tw.make(halves, first, [tw.Tensor(1, dtype=tw.int32) for _ in range(2)], **options)
    with pytest.raises(tw.Error, match="'x' needs a dtype"):
        tw.make(halves, first, [tw.Tensor(1), tw.Tensor(1)], **options)
    with pytest.raises(tw.Error, match="needs a `kernel_name` and an `output_dir`"):
        tw.build(premake, [((tw.float16,), {}, {})])
    with pytest.raises(tw.Error, match="cannot use the config"):
        tw.build(premake, [((), {}, {})], **options)
    assert not written(tmp_path)
