"""`compiled.remarks` and `explain()`."""

import linecache

import pytest

import tilewright as tw
import tilewright.language as tl


def said(compiled):
    """Each message, with the line of source that it is about."""
    return {
        (r.message, linecache.getline(r.spans[0].file, r.spans[0].line).strip() if r.spans else "")
        for r in compiled.remarks
    }


def test_a_second_pass_is_blamed_on_its_op():
    def spread(x):
        gaps = tl.abs(x - tl.max(x))
        return tl.sum(gaps)

    def compiled():
        return tw.kernel("... [n] -> ...")(spread).configure(n=64, splits=1).compile(x)

    x = tw.spec((8, 999), "float32")
    blame = "this absf keeps two passes apart: it is no factor of the sum, and no exponential"
    assert said(first := compiled()) >= {
        ("axis n takes 2 passes, in tiles of 64", "def spread(x):"),
        ("this load of 'x' is done 2 times: in 2 loops", "def spread(x):"),
        ("this sum needs an earlier result, so it takes pass 2 over n", "return tl.sum(gaps)"),
        (blame, "gaps = tl.abs(x - tl.max(x))"),
    }
    assert compiled().remarks == first.remarks  # These come from the disk.
    assert blame in first.explain()


@pytest.mark.costly
def test_repeated_work_is_counted_for_the_sizes_of_the_call():
    @tw.kernel("m [d], [d n], [n] e -> m e")
    def chain(x, w, v):
        hidden = tl.dot(x, w)
        return tl.dot(hidden.to(v.dtype), v)

    def repeats(width):
        arrays = (tw.spec(shape, "float16") for shape in ((256, 64), (64, 512), (512, width)))
        compiled = chain.configure(m=64, n=64, d=64, e=64, splits=1).compile(*arrays)
        return [pair for pair in said(compiled) if "times" in pair[0]]

    line = "hidden = tl.dot(x, w)"
    assert repeats(320) == [("this dot is computed 5 times: for each tile of e", line)]
    assert repeats(64) == []


@pytest.mark.costly
def test_a_factor_that_waits_is_blamed():
    @tw.kernel("... [n] -> ...")
    def total(x):
        normed = x * tl.rsqrt(tl.sum(x * x))
        return tl.sum(normed)

    found = said(total.configure(n=64).compile(tw.spec((8, 999), "float32")))
    lines = [line for message, line in found if message.endswith("do it after the sum")]
    assert lines == ["normed = x * tl.rsqrt(tl.sum(x * x))"]


def test_a_loop_repeats_work_and_the_two_sides_of_a_branch_do_not():
    @tw.kernel("... [n] -> ...")
    def threshold(x, *, start):
        weights, level = tl.exp(x), 0.0
        if start > 0:
            for _ in range(5):
                level += tl.mean(tl.maximum(weights - level, 0))
        else:
            level = tl.sum(x)
        return level

    found = said(threshold.configure(n=64).compile(tw.spec((8, 999), "float32"), start=1.0))
    again = "this exp is computed again in each iteration of a loop that uses it"
    assert (again, "weights, level = tl.exp(x), 0.0") in found
    assert "axis n takes 1 pass, in tiles of 64" in dict(found)
    assert not [message for message, _ in found if "times" in message]


@pytest.mark.costly
def test_why_tma_is_not_used_and_what_spills():
    matmul = tw.kernel("m [k], [k] n -> m n")(lambda a, b: tl.dot(a, b))
    arrays = tw.spec((512, 512), "float16"), tw.spec((512, 301), "float16")
    compiled = matmul.configure(m=128, n=128, k=16, warps=2, repack=False).compile(*arrays)
    text = compiled.explain()
    assert "this load of 'a' uses TMA" in text
    assert "load of 'b' does not use TMA: the array's address or a stride is no multiple" in text
    assert f"each thread spills {compiled.spills} bytes" in text
