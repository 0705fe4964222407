"""A narrow product is computed once, and not again for each tile of the wide one that follows."""

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from support.stages import lowered


@tw.kernel("s... m [k], [a k r], [a r] n, s... -> s... m n")
def lora(x, down, up, adapter):
    return tl.dot(tl.dot(x, down[adapter]).to(x.dtype), up[adapter])


@pytest.mark.costly
def test_a_loop_walks_the_columns(backend, rng):
    shapes = (21, 32), (3, 32, 5), (3, 5, 50)
    x, down, up = (np.float16(rng.integers(-1, 2, shape)) for shape in shapes)
    adapter, counts = np.int32([2, 0, -1]), [4, 0, 17]
    kernel = lora.configure(recompute=False, k=16, n=16, interpret="lowered")
    found = backend.call(kernel, tw.Jagged(x, np.cumsum([0, *counts])), down, up, adapter)
    expected = np.einsum("tk,tkn->tn", x, (down @ up)[adapter.repeat(counts)])
    np.testing.assert_array_equal(found.values, expected)


def test_the_model_prefers_that_and_keeps_tma():
    shapes = (8192, 4096), (8, 4096, 16), (8, 16, 4096)
    x, down, up = (np.empty(shape, np.float16) for shape in shapes)
    args = tw.Jagged(x, np.arange(0, 8193, 256)), down, up, np.zeros(32, np.int32)
    _, remarks = lowered(lora, *args, until="tile-lower-views")
    assert not any("this dot is computed" in remark for remark in remarks)
    assert {f"this load of '{name}' uses TMA" for name in ("x", "down", "up")} <= set(remarks)


@tw.kernel("b... m [d], [d f], [d f], [f] e -> b... m e")
def gated(x, gate, up, down):
    return tl.dot((tl.maximum(tl.dot(x, gate), 0) * tl.dot(x, up)).to(x.dtype), down)


@tw.kernel("b... m [d], [d f], [d f], [f] e -> b... m e")
def turned(x, gate, up, down):
    hidden = tl.dot(gate.T, (x - tl.max(x, 1)[:, None]).T).T
    return tl.dot(tl.where(tl.index("f") % 3 == 0, 1, hidden).to(x.dtype), down)


@tw.kernel("b... m [d], [d f], [d f], [f] e -> b... m e")
def peaks(x, gate, up, down):
    scores = tl.dot(x, gate) + tl.dot(x, up)
    return tl.dot((scores == tl.max(scores, 1)[:, None]).to(x.dtype), down)


HIDDEN = {
    gated: lambda x, gate, up: np.maximum(x @ gate, 0) * (x @ up),
    turned: lambda x, gate, _: np.where(np.arange(37) % 3, (x - x.max(-1)[..., None]) @ gate, 1),
    peaks: lambda x, *both: (s := x @ sum(both)) == s.max(-1, keepdims=True),
}


@pytest.mark.costly
@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("kernel", HIDDEN, ids=lambda kernel: kernel.__name__)
def test_a_product_goes_through_scratch(backend, rng, kernel, batch):
    shapes = (*batch, 21, 8), (8, 37), (8, 37), (37, 24)
    *arrays, down = (np.float16(rng.integers(-1, 2, shape)) for shape in shapes)
    staged = kernel.configure(scratch=True, f=16, e=16, tiles={"f'": 32})
    assert lowered(staged, *arrays, down, until="tile-tiling")[0].count("tile.grid") == 2
    np.testing.assert_array_equal(
        backend.run(staged, *arrays, down), HIDDEN[kernel](*arrays) @ down
    )


@pytest.mark.costly
@pytest.mark.parametrize(
    ("tokens", "hidden", "is_staged"), [(4096, 4096, True), (4096, 16, False), (2**18, 4096, False)]
)
def test_scratch_is_for_products_that_are_wide_but_not_huge(tokens, hidden, is_staged):
    shapes = (tokens, 1024), (1024, hidden), (1024, hidden), (hidden, 1024)
    _, remarks = lowered(gated, *(np.empty(s, np.float16) for s in shapes), until="tile-tiling")
    assert any("goes through scratch" in remark for remark in remarks) == is_staged


def test_scratch_needs_two_products():
    kernel = tw.kernel("m [k], [k] n -> m n")(lambda a, b: a @ b).configure(scratch=True)
    with pytest.raises(tw.Error, match="no product to put in scratch"):
        kernel.compile(*[tw.spec((64, 64), tw.float16)] * 2)
