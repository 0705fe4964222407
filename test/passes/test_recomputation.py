"""A narrow product is computed once, and not again for each tile of the wide one that follows."""

import numpy as np

import tilewright as tw
import tilewright.language as tl
from support.stages import lowered


@tw.kernel("s... m [k], [a k r], [a r] n, s... -> s... m n")
def lora(x, down, up, adapter):
    return tl.dot(tl.dot(x, down[adapter]).to(x.dtype), up[adapter])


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
