"""Arguments that share memory, in the interpreter and through a driver."""

import numpy as np
import pytest

import tilewright as tw
from support import runtime_kernels as kernels
from support.mock_cuda import CudaArray
from tilewright.core.overlap import overlap, overlaps_itself
from tilewright.runtime.interchange import read_array


def test_one_array_passed_twice(backend):
    def store_then_add(first, second):
        first = 1
        second += 2

    cell = np.zeros(1, np.int32)
    backend.run(kernels.elementwise(store_then_add, 2, block=1), cell, cell)
    assert cell == 3


def test_a_program_reads_back_what_it_stored(backend):
    def store_then_reverse(scratch, out):
        scratch = scratch.offsets(0)
        out = scratch.source[255 - out.offsets(0)]

    scratch, out = np.zeros((2, 256), np.int32)
    backend.run(kernels.elementwise(store_then_reverse, 2, block=256), scratch, out)
    np.testing.assert_array_equal(out, np.arange(256)[::-1])


def test_an_input_that_is_read_last_holds_what_was_written(backend):
    def store_then_read(new, slot, cache, out):
        doubled = 2 * new
        slot = doubled
        out = cache.source[11 - out.offsets(0)] + doubled

    new, cache, out = np.arange(8), np.full(12, -1), np.zeros(8, np.int64)
    tensors = [tw.Tensor(1) for _ in range(4)]
    kernel = tw.make(lambda *arrays: [x.tile((4,)) for x in arrays], store_then_read, tensors)
    backend.run(kernel, new, cache[4:], cache, out)
    assert out.tolist() == [14] * 8


def test_values_reversed_onto_themselves(backend):
    def reverse(x, out):
        out = x.source[x.source.shape[0] - 1 - out.offsets(0)]

    x = np.arange(2**20, dtype=np.int32)
    backend.run_once(kernels.elementwise(reverse, 2, block=2**13), x, x)
    np.testing.assert_array_equal(x, np.arange(2**20)[::-1])


def test_a_plan_for_arrays_apart_never_serves_arrays_that_overlap(torch, device):
    square = kernels.square(block=32)
    for shift in (128, 0, 32, 128, 0, 32):
        memory = torch.arange(256.0, device=device)
        expected = memory.clone()
        expected[shift : shift + 128] = memory[:128] ** 2
        square(memory[:128], memory[shift : shift + 128])
        assert torch.equal(memory, expected)


@pytest.mark.parametrize(
    ("source", "target", "copies"),
    [(np.s_[:], np.s_[:], 0), (np.s_[::2], np.s_[1::2], 0), (np.s_[::-1], np.s_[:], 1)],
)
def test_an_input_is_copied_only_if_it_must_be(mock, source, target, copies):
    memory = np.arange(128.0)
    expected = memory.copy()
    expected[target] = memory[source] ** 2
    kernels.square(block=32)(CudaArray(memory[source]), CudaArray(memory[target]))
    np.testing.assert_array_equal(memory, expected)
    assert mock.calls.count("cuMemcpyDtoDAsync_v2") == copies


def test_a_plan_copies_an_input_anew_for_each_call(torch, device, misses):
    add = kernels.add(block=32)
    for start in (0, 1000):
        memory = torch.arange(start, start + 200.0, device=device)
        expected = memory.clone()
        expected[3:70] = memory[1:135:2] + memory[6:73]
        add(memory[1:135:2], memory[6:73], memory[3:70])
        assert torch.equal(memory, expected)
    assert len(misses) == 1


def momentum(p, g, m, v):
    m, v = 2 * m + g, v + g * g
    return p - m * v, m, v


def swap(p, g, m, v):
    return m + g, v, p


def normalise(p, g, m, v):
    return p + g, m * p.sum(1)[:, None], v - p


@pytest.mark.costly
@pytest.mark.parametrize(
    ("body", "axes", "copies"),
    [(momentum, "...", 0), (swap, "m n", 0), (normalise, "m [n]", 3)],
)
def test_several_results_in_place(torch, device, misses, request, body, axes, copies):
    kernel = tw.kernel(f"{axes}, {axes}, {axes}, {axes} -> {axes}, {axes}, {axes}")(body)
    kernel = kernel.configure(n=16) if copies else kernel
    for _ in range(2):
        p, g, m, v = torch.randint(-5, 5, (4, 3, 37), device=device).float()
        expected = torch.stack(body(p, g, m, v))
        kernel(p, g, m, v, out=(p, m, v))
        assert torch.equal(torch.stack((p, m, v)), expected)
    assert len(misses) == 1
    if device == "cpu":
        assert request.getfixturevalue("mock").calls.count("cuMemcpyDtoDAsync_v2") == 2 * copies


def test_an_input_keeps_its_values_for_a_later_result(backend):
    def two_results(x, first, second):
        second = 0
        first = x + 1
        second = x * 2

    x, second = np.arange(37), np.zeros(37, np.int64)
    backend.run(kernels.elementwise(two_results, 3, block=8), x, x, second)
    assert (x.tolist(), second.tolist()) == ([*range(1, 38)], [*range(0, 74, 2)])


def test_outputs_that_overlap_are_refused(backend):
    def fill(first, second):
        first, second = 1, 2

    memory = np.zeros(9, np.int32)
    with pytest.raises(tw.Error, match="writes both 'first' and 'second'"):
        backend.run(kernels.elementwise(fill, 2), memory[1:], memory[:-1])
    assert not memory.any()


def test_an_output_that_overlaps_itself_is_refused(torch, device):
    with pytest.raises(tw.Error, match="its elements overlap"):
        kernels.increment()(torch.zeros(1, device=device).expand(4))


@pytest.mark.parametrize("wrap", [np.asarray, CudaArray])
def test_a_read_only_output_is_refused(mock, wrap):
    increment, x = kernels.increment(), np.zeros(4)
    increment(wrap(x))
    x.flags.writeable = False
    with pytest.raises(tw.Error, match="read-only"):
        increment(wrap(x))
    assert (x == 1).all()


def test_overlap_agrees_with_listing_the_elements(rng):
    memory = np.arange(200)

    def random_view():
        shape, strides = rng.integers(1, 4, 3), 8 * rng.integers(-7, 8, 3)
        return np.lib.stride_tricks.as_strided(memory[rng.integers(90, 110) :], shape, strides)

    for _ in range(300):
        a, b = random_view(), random_view()
        assert overlap(read_array(a), read_array(b)) == bool({*a.flat} & {*b.flat})
        assert overlaps_itself(read_array(a)) == (len({*a.flat}) < a.size)
