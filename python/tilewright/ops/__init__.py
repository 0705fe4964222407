"""Ready kernels with PyTorch's signatures, written in the public language."""

from tilewright.ops._attention import scaled_dot_product_attention
from tilewright.ops._elementwise import add, dropout, gelu, rotary_embedding, silu, swiglu
from tilewright.ops._losses import cross_entropy
from tilewright.ops._norms import layer_norm, rms_norm
from tilewright.ops._products import addmm, bmm, linear, mm, scaled_mm
from tilewright.ops._reductions import log_softmax, softmax, sum
from tilewright.ops._windows import avg_pool2d, conv2d, max_pool2d

__all__ = [
    "add",
    "addmm",
    "avg_pool2d",
    "bmm",
    "conv2d",
    "cross_entropy",
    "dropout",
    "gelu",
    "layer_norm",
    "linear",
    "log_softmax",
    "max_pool2d",
    "mm",
    "rms_norm",
    "rotary_embedding",
    "scaled_dot_product_attention",
    "scaled_mm",
    "silu",
    "softmax",
    "sum",
    "swiglu",
]
