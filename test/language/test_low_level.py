"""Masks, cache hints, atomics, inline assembly and barriers: what they do, and their PTX."""

import re

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.tiles import build, check, refused


def test_masks_make_data_and_touch_no_memory(backend):
    with tw.Builder() as b:
        x, out = (b.array(name, ["n"], tw.int32).tile((8,))[0] for name in ("x", "out"))
        elements = tl.arange(8)
        loaded = tl.load(x, mask=elements % 2 == 0, other=elements * 10)
        tl.store(out, loaded + tl.mean(loaded), mask=elements != 2)
    out = np.full(5, -1, np.int32)
    backend.run(b.kernel, np.array([1, 2, 3, 4, 6], np.int32), out)
    assert out.tolist() == [11, 20, -1, 40, 16]


LOAD_HINTS = [
    ({"cache_modifier": ".ca"}, r"ld\.global\.ca\."),
    ({"cache_modifier": ".cg"}, r"ld\.global\.cg\."),
    ({"cache_modifier": ".cv"}, r"ld\.(global\.cv|volatile\.global)\."),
    ({"eviction_policy": "evict_first"}, r"ld\.global\S*evict_first"),
    ({"eviction_policy": "evict_last"}, r"ld\.global\S*evict_last"),
    ({"volatile": True}, r"ld\.volatile\.global"),
]
STORE_HINTS = [
    *(({"cache_modifier": f".{c}"}, rf"st\.global\.{c}\.") for c in ("wb", "cg", "cs", "wt")),
    ({"eviction_policy": "evict_first"}, r"st\.global\S*evict_first"),
    ({"eviction_policy": "evict_last"}, r"st\.global\S*evict_last"),
]


def test_hints_and_the_barrier_reach_the_ptx(backend):
    with tw.Builder() as b:
        x, out = (b.array(name, [6, 32], tw.float32) for name in ("x", "out"))
        for row, ((read, _), (write, _)) in enumerate(zip(LOAD_HINTS, STORE_HINTS, strict=True)):
            tl.store(out[row], tl.load(x[row], **read), **write)
    x, out = np.arange(192, dtype=np.float32).reshape(6, 32), np.zeros((6, 32), np.float32)
    backend.run(b.kernel, x, out)
    np.testing.assert_array_equal(out, x)
    ptx = b.kernel.compile(x, out).ptx
    assert [hint for hint, pattern in LOAD_HINTS + STORE_HINTS if not re.search(pattern, ptx)] == []


@pytest.mark.parametrize("has_barrier", [False, True])
def test_debug_barrier(has_barrier):
    with tw.Builder() as b:
        b.array("x", [128], tw.int32).store(1)
        if has_barrier:
            tl.debug_barrier()
        b.array("y", [128], tw.int32).store(2)
    ptx = b.kernel.compile(*[tw.spec([128], tw.int32)] * 2).ptx
    assert bool(re.search(r"\bbar(rier)?\.\S*sync", ptx)) == has_barrier


def test_integer_atomics(backend):
    kinds = {
        "add": np.add,
        "max": np.maximum,
        "min": np.minimum,
        "and": np.bitwise_and,
        "or": np.bitwise_or,
        "xor": np.bitwise_xor,
        "xchg": lambda old, new: new,
    }
    with tw.Builder() as b:
        memory, seen = (b.array(name, [8, 3], tw.int32) for name in ("memory", "seen"))
        new = b.array("new", [3], tw.int32).load()
        for row, kind in enumerate(kinds):
            seen[row] = getattr(tl, f"atomic_{kind}")(memory[row], new)
        seen[7] = tl.atomic_cas(memory[7], 12, new, sem="relaxed", scope="sys")
    old, new = np.array([[12, -5, 7], [10, 3, -9]], np.int32)
    memory, seen = np.tile(old, (8, 1)), np.zeros((8, 3), np.int32)
    backend.run(b.kernel, memory, seen, new)
    np.testing.assert_array_equal(memory, [*(f(old, new) for f in kinds.values()), [10, -5, 7]])
    np.testing.assert_array_equal(seen, [old] * 8)
    found = re.findall(r"atom\.\S+", b.kernel.compile(memory, seen, new).ptx)
    words = [set(instruction.split(".")) for instruction in found]
    for wanted in (*({k.replace("xchg", "exch")} for k in kinds), {"cas", "relaxed", "sys"}):
        assert any(wanted <= present for present in words), wanted


def test_atomics_skip_out_of_bounds_and_may_meet_in_one_cell(backend):
    with tw.Builder() as b:
        x, bins = (
            b.array(name, ["n"], t).tile((32,)) for name, t in (("x", "float32"), ("at", "int8"))
        )
        total, counts = b.array("total", [], tw.float32), b.array("counts", [4], tw.float16)
        lowest = b.array("lowest", [1], tw.float32)
        with b.grid(*x.shape) as (i,):
            tl.atomic_add(total, tl.exp(x[i]))
            tl.atomic_add(counts[bins[i]], 1, mask=bins[i] != 2)
            tl.atomic_min(lowest, x[i] - bins[i])
    total, counts, lowest = np.array(5, np.float32), np.zeros(4, np.float16), np.ones(1, np.float32)
    bins = np.arange(120, dtype=np.int8) % 6 - 1
    backend.run(b.kernel, np.zeros(120, np.float32), bins, total, counts, lowest)
    assert (total, counts.tolist(), lowest) == (125, [20, 20, 0, 20], -4)


def shift_bytes(x, reference=lambda elements: elements << 3):
    return tl.elementwise_inline_asm(
        "{ .reg .b32 low; and.b32 low, $1, 0x1F1F1F1F; shl.b32 $0, low, 3; }",
        args=[x],
        constraints="=r,r",
        pack=4,
        result_shape_dtypes=[x],
        reference=reference,
    )


@pytest.mark.parametrize("warps", [1, 2, 4, 8, 16, 32])
def test_packed_assembly_at_every_warp_count(backend, warps):
    kernel, (x, out) = build(shift_bytes, np.full(256, 3, np.uint8))
    backend.run_once(kernel.configure(warps=warps), x, out)
    assert out.tolist() == [24] * 256


def test_assembly_with_several_results(backend):
    def halves(x, y):
        return tl.elementwise_inline_asm(
            "mul.hi.u32 $0, $2, $3; mul.wide.u32 $1, $2, $3;",
            args=[x, y.to(tl.uint32)],
            constraints="=&r, =&l, r, r",
            pack=1,
            result_shape_dtypes=[tl.uint32, (x.shape, tl.uint64)],
            reference=lambda a, b: (a.astype(np.uint64) * b >> 32, a.astype(np.uint64) * b),
        )

    kernel, arguments = build(halves, np.array([3, 2**31, 2**32 - 1], np.uint32), 6)
    backend.run(kernel, *arguments)
    assert [out.tolist() for out in arguments[2:]] == [[0, 3, 5], [18, 3 << 32, 6 * (2**32 - 1)]]
    assert "mul.hi.u32" in kernel.compile(*arguments).ptx


def test_tritons_spelling_of_inline_assembly(backend):
    def negate(x):
        asm = "neg.f32 $0, $1;"
        return tl.inline_asm_elementwise(asm, "=f,f", [x], x.dtype, True, 1, reference=np.negative)

    check(backend, [(negate, [-1, 2])], np.array([1, -2], np.float32), once=True)


def test_the_interpreter_needs_a_reference():
    kernel, arguments = build(lambda x: shift_bytes(x, None), np.zeros(4, np.uint8))
    with refused("cannot run inline assembly", "tl.elementwise_inline_asm"):
        kernel(*arguments)


def assemble(asm="add.s32 $0, $1, $2;", constraints="=r,r,r", pack=1, results=(tl.int32,)):
    def function(x):
        return tl.elementwise_inline_asm(
            asm, args=[x, x], constraints=constraints, pack=pack, result_shape_dtypes=results
        )

    kernel, arguments = build(function, np.zeros(4, np.int32))
    kernel.compile(*arguments)


@pytest.mark.parametrize(
    ("message", "mistake"),
    [
        ("4 constraints, but the results take 1 registers", {"constraints": "=r,r,r,r"}),
        ('(?s)3 constraints.*"=r,=r,r,r,r,r"', {"pack": 2}),
        ("'r' does not fit .0, a 32-bit result", {"constraints": "r,r,r"}),
        ("'l' does not fit .2, a 32-bit operand", {"constraints": "=r,r,l"}),
        ("uses .3, but has only", {"asm": "add.s32 $0, $1, $3;"}),
        ("power of two", {"pack": 3}),
        ("at least one result", {"results": []}),
        ("cannot take or give bools", {"results": [tl.int1]}),
        ("must have one shape", {"results": [((4,), tl.int32), ((8,), tl.int32)]}),
        ("addd", {"asm": "addd.s32 $0, $1, $2;"}),
    ],
)
def test_bad_assembly_is_refused_at_its_line(message, mistake):
    with refused(message, "tl.elementwise_inline_asm"):
        assemble(**mistake)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_approx_tanh(backend, dtype):
    kernel, (x, out) = build(tl.approx_tanh, np.linspace(-4, 4, 33).astype(dtype))
    backend.run_once(kernel, x, out)
    rtol = 8e-3 if dtype is ml_dtypes.bfloat16 else 2e-3
    np.testing.assert_allclose(out.astype(np.float64), np.tanh(x.astype(np.float64)), rtol)
    assert "tanh.approx." in kernel.compile(x, out, target="sm_80").ptx
