"""Which schedule a kernel gets by default, and what its remarks say of that."""

import math

import pytest

import tilewright as tw
import tilewright.language as tl
from support import attentions

MATRIX = tw.spec((4096, 4096), tw.float16)
HEADS = tw.spec((64, 4096, 128), tw.float16)
NARROW = tw.spec((64, 4000, 64), tw.float16)
AXES = {"a": ["m", "k"], "b": ["k", "n"], "c": ["m", "n"]}
ATTENTION = "b... m [d], b... [n d], b... [n e] -> b... m [e]"


@tw.kernel("m [k], [k] n -> m n")
def matmul(a, b):
    return tl.dot(a, b)


def verdict(compiled):
    (message,) = (r.message for r in compiled.remarks if "warp specialisation" in r.message)
    return message


@pytest.mark.costly
def test_attention_is_specialised():
    compiled = tw.kernel(ATTENTION)(attentions.readme).compile(HEADS, HEADS, HEADS, scale=0.1)
    assert compiled.config["warp_specialize"]
    assert verdict(compiled).startswith("warp specialisation: a producer warp and 2 groups")
    assert not compiled.spills


@pytest.mark.costly
def test_a_last_wave_of_few_tiles_is_shared():
    """144 tiles of 128 x 128 are 12 more than there are multiprocessors."""
    a, b = tw.spec((768, 16384), tw.float16), tw.spec((16384, 3072), tw.float16)
    assert matmul.compile(a, b).config["stream_k"]


@pytest.mark.costly
@pytest.mark.parametrize(("depth", "columns"), [(64, 256), (256, 64)])
def test_the_stages_of_a_product_with_no_loop_fit(depth, columns, caplog):
    """Its rings hold the operands of a program's next tiles."""
    a, b = tw.spec((200_704, depth), tw.float16), tw.spec((depth, columns), tw.float16)
    with caplog.at_level("INFO", "tilewright"):
        assert matmul.compile(a, b).config["warp_specialize"]
    assert "dropped" not in caplog.text


@pytest.mark.costly
def test_a_kernel_that_the_pass_refuses_is_left_to_triton():
    @tw.kernel("m [k], [k] n -> m n")
    def rounded(a, b):
        return tl.dot(a, b) + tl.dot(a.to(tl.int8), b.to(tl.int8))

    compiled = rounded.compile(MATRIX, MATRIX)
    assert "warp_specialize" not in compiled.config
    assert verdict(compiled).endswith("its dots multiply types of different widths")


@tw.kernel("b... m [d], b... [n d], b... [n e], b... m, b... [n] -> b... m [e]")
def within_documents(q, k, v, rows, columns):
    scores = tl.where(rows[:, None] == columns, tl.dot(q, tl.trans(k)), -math.inf)
    return tl.dot(tl.softmax(scores, axis=-1).to(v.dtype), v)


@tw.kernel(ATTENTION)
def alibi(q, k, v):
    scores = tl.dot(q, tl.trans(k)) - tl.abs(tl.index("m")[:, None] - tl.index("n")) * 0.1
    return tl.dot(tl.softmax(scores, axis=-1).to(v.dtype), v)


@tw.kernel("m [k], [k] n -> m n")
def gelu(a, b):
    product = tl.dot(a, b)
    return product * (1 + tl.erf(product))


with tw.Builder("accumulate") as accumulate:
    a, b, c = (accumulate.array(*array, tw.float16) for array in AXES.items())
    c.store(c.load() + tl.dot(a.load(), b.load()))


@pytest.mark.costly
@pytest.mark.parametrize(
    ("kernel", "arrays"),
    [
        (within_documents, [NARROW] * 3 + [tw.spec((64, 4000), tw.int32)] * 2),
        (alibi, [NARROW] * 3),
        (gelu, [MATRIX] * 2),
        (accumulate.kernel, [MATRIX] * 3),
    ],
    ids=["a vector of columns", "a computed bias", "a function with branches", "in place"],
)
def test_tiles_leave_room_for_what_is_held_beside_a_product(kernel, arrays):
    """With the tiles of plain attention or of a plain matmul, each spills hundreds of bytes."""
    assert not kernel.configure(warp_specialize=True).compile(*arrays).spills


@pytest.mark.costly
@pytest.mark.parametrize(
    ("options", "target", "size", "reason"),
    [
        ({"warp_specialize": False}, "sm_90", 4096, "the config rules it out"),
        ({"warps": 8, "stages": 3}, "sm_90", 4096, "the config rules it out"),
        ({}, "sm_80", 4096, "it is for sm_90, and not sm_80"),
        ({}, "sm_90", 128, "Triton's schedule ranks higher"),
    ],
)
def test_why_not(options, target, size, reason):
    matrix = tw.spec((size, size), tw.float16)
    compiled = matmul.configure(**options).compile(matrix, matrix, target=target)
    assert verdict(compiled) == f"no warp specialisation: {reason}"


@pytest.mark.parametrize("option", [{"warps": 12}, {"stream_k": True}], ids=str)
def test_options_that_need_it(option):
    with pytest.raises(tw.Error, match="need warp specialisation"):
        matmul.configure(warp_specialize=False, **option).compile(MATRIX, MATRIX)
