"""A matmul, op by op. The compiler picks the tiles, the loop over `k`, and TMA where it is legal.

As a script, it shows the IR and the PTX, and runs on the GPU if there is one.
"""

import importlib.util

import numpy as np

import tilewright as tw
import tilewright.language as tl


def build_matmul(dtype=tw.float16):
    with tw.Builder("matmul") as b:
        lhs = b.array("a", ["m", "k"], dtype)
        rhs = b.array("b", ["k", "n"], dtype)
        out = b.array("out", ["m", "n"], dtype)
        out.store(tl.dot(lhs.load(), rhs.load()))
    return b.kernel


matmul = build_matmul()


def show(title, text, lines=24):
    first = text.splitlines()[:lines]
    print(f"--- {title}: {len(first)} of {len(text.splitlines())} lines", *first, "", sep="\n")


def multiply(a, b):
    """The product, and where it was computed."""
    out = np.empty((len(a), b.shape[1]), a.dtype)
    if importlib.util.find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            tensors = [torch.from_numpy(array).cuda() for array in (a, b, out)]
            matmul(*tensors)
            return tensors[-1].cpu().numpy(), torch.cuda.get_device_name()
    matmul(a, b, out)
    return out, "the interpreter"


if __name__ == "__main__":
    compiled = matmul.compile(*[tw.spec((4096, 4096), tw.float16)] * 3, target="sm_90")
    print("stages:", ", ".join(compiled.stages), "\n")
    show("the builder's IR", next(iter(compiled.stages.values())))
    show("PTX", compiled.ptx)
    wanted = ("wgmma.mma_async", "cp.async.bulk.tensor")
    hot = [
        line.strip()[:100] for line in compiled.ptx.splitlines() if any(w in line for w in wanted)
    ]
    show("tensor-core and TMA instructions", "\n".join(hot), lines=12)

    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape).astype(np.float16) for shape in ((300, 200), (200, 136)))
    out, device = multiply(a, b)
    np.testing.assert_allclose(out, a.astype(np.float64) @ b, rtol=1e-3, atol=1e-3)
    print(f"a 300 x 200 x 136 matmul on {device} matches NumPy's float64 result")
