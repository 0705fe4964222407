"""Export a matmul to C. CMakeLists.txt runs this, and builds main.c with the result."""

import argparse
import tempfile
from pathlib import Path

import tilewright as tw
import tilewright.language as tl

M, N, K = (tw.block_size() for _ in range(3))


def arrangement(a, b, c):
    c = c.tile((M, N))
    a = a.tile((M, K)).tile((1, -1)).expand((-1, c.shape[1]))
    a.dtype = a.dtype.squeeze(0)
    b = b.tile((K, N)).tile((-1, 1)).expand((c.shape[0], -1))
    b.dtype = b.dtype.squeeze(1)
    return a, b, c


def application(a, b, c):
    total = tl.zeros(c.shape, dtype=tl.float32)
    for k in range(a.shape[0]):
        total += tl.dot(a[k], b[k])
    c = total


matmul = tw.make(arrangement, application, (tw.Tensor(2), tw.Tensor(2), tw.Tensor(2)))


def export(folder, target=None):
    """For the GPU of this machine, with tuning, unless a target is named."""
    dtypes = "float16", "float16", "float32"
    if target:
        example = [tw.spec((256, 256), dtype) for dtype in dtypes]
    else:
        import torch

        example = [torch.randn(256, 256, device="cuda").to(getattr(torch, d)) for d in dtypes]
    for path in matmul.export(Path(folder, "matmul"), example, target=target):
        print(f"wrote {path}, {path.stat().st_size} bytes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="by default, a temporary one")
    parser.add_argument("--target", default="sm_90", help="or 'native', to tune on this GPU")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as spare:
        export(options.folder or spare, None if options.target == "native" else options.target)
