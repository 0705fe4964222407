"""`tw.check_writes`, and the claims about arguments that the interpreter holds a module to."""

import threading

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from tilewright.backends.interpreter import Program


def writer(write, *tiling, grids=1, **options):
    with tw.Builder() as b:
        tiles = b.array("out", [None], tw.int32).tile(*tiling, **options)
        for _ in range(grids):
            with b.grid(*tiles.shape) as (i,):
                write(b, tiles[i], i)
    return b.kernel


def store(b, tile, i):
    tile.store(i)


def add(b, tile, i):
    tl.atomic_add(tile, 1)


def zeros(size=10):
    return np.zeros(size, np.int32)


@pytest.mark.parametrize("step", [1, -1, 3])
def test_two_programs_that_write_one_element(step):
    with pytest.raises(tw.Error) as raised, tw.check_writes():
        writer(store, [4], [3])(zeros(30)[::step])
    assert raised.value.message == "programs [0] and [1] both write out[3]"
    assert "tile.store(i)" in str(raised.value)


def test_an_element_that_no_program_writes():
    with pytest.raises(tw.Error) as raised, tw.check_writes():
        writer(store, [4], floor_mode=True)(zeros(20)[::2])
    assert raised.value.message == "no program writes out[8] (2 of 10 elements are left)"
    assert "tile.store(i)" in str(raised.value)


def test_a_grid_with_no_programs_writes_nothing():
    with pytest.raises(tw.Error, match="3 of 3"), tw.check_writes():
        writer(store, [4], floor_mode=True)(zeros(3))


@pytest.mark.parametrize("first", [0, 1])
def test_a_store_races_with_an_atomic(first):
    def write(b, tile, i):
        add(b, tile, i)
        b.branch(i == first, lambda: store(b, tile, i))

    with pytest.raises(tw.Error, match=r"\[0\] and \[1\] both write out\[3\]"), tw.check_writes():
        writer(write, [4], [3])(zeros(7))


def test_a_store_that_writes_one_element_twice():
    with tw.Builder() as b:
        out, at = b.array("out", [None], tw.int32), b.array("at", ["n"], tw.int32)
        out[at.load()].store(1)
    with tw.check_writes():
        b.kernel(zeros(3), np.int32([2, 0, 1]))
        with pytest.raises(tw.Error, match=r"two elements of this store both write out\[2\]"):
            b.kernel(zeros(3), np.int32([2, 0, 2]))


@pytest.mark.parametrize(
    ("make", "options", "expected"),
    [
        (lambda: writer(store, [3]), {}, [0, 0, 0, 1, 1]),
        (lambda: writer(lambda *a: [store(*a), store(*a), add(*a)], [3]), {}, [1, 1, 1, 2, 2]),
        (lambda: writer(store, [3], grids=2), {}, [0, 0, 0, 1, 1]),
        (lambda: writer(add, [3], [1]), {}, [1, 2, 3, 2, 1]),
        (lambda: writer(add, [1], [2]), {}, [1, 0, 1, 0, 1]),
        (lambda: writer(store, [3], [2]), {"races": False}, [0, 0, 1, 1, 1]),
        (lambda: writer(store, [1], [2]), {"gaps": False}, [0, 0, 1, 0, 2]),
    ],
    ids=["a cover", "one program", "two grids", "atomics", "sparse atomics", "races", "gaps"],
)
def test_what_is_not_reported(make, options, expected):
    with tw.check_writes(**options):
        make()(out := zeros(5))
    assert out.tolist() == expected


def test_the_checks_stay_in_their_block_and_their_thread():
    kernel, here, there = writer(store, [1], [2]), zeros(3), zeros(3)
    with tw.check_writes():
        thread = threading.Thread(target=kernel, args=[there])
        thread.start()
        thread.join()
    kernel(here)
    assert here.tolist() == there.tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("facts", "message"),
    [
        ("alignment = 16", "an alignment of 16 bytes"),
        ("sizes = [1, unit]", "size 1 along axis 0"),
        ("size_multiples = [1, 2]", "a multiple of 2 elements along axis 1"),
        ("strides = [1, unit]", "stride 1 along axis 0"),
        ('strides = ["packed", 1]', "stride packed along axis 0"),
        ("stride_multiples = [8, 1]", "multiple of 8 along axis 0"),
    ],
)
def test_a_false_fact_is_refused(facts, message):
    argument = f'%x: !tile.view<f32, [["m", "n"]]> {{tile.facts = {{{facts}}}}}'
    program = Program.parse(f"func.func @kernel({argument}) {{ return }}")
    with pytest.raises(tw.Error, match=message):
        program.run([np.zeros((3, 4), np.float32)[:, 1:]])


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((4, 10), np.float16), "a stride of 20 bytes"),
        (np.zeros((4, 16), np.float16)[:, ::2], "innermost stride is 2"),
        (np.zeros((4, 16), np.float16)[:, 1:], "address is not a multiple of 16"),
        (np.zeros((0, 16), np.float16), "its sizes"),
    ],
)
def test_a_descriptor_that_the_hardware_refuses(array, message):
    program = Program.parse("""
        !array = !tile.view<f16, [["m", "n"]]>
        func.func @kernel(%x: !array) {
          %0 = "tile.describe"(%x) {order = [0, 1]} : (!array) -> !tile.descriptor<tensor<8x8xf16>>
          return
        }""")
    program.run([np.zeros((4, 16), np.float16)])
    with pytest.raises(tw.Error, match=message):
        program.run([array])
