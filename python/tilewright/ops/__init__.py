"""Ready kernels with PyTorch's signatures, written in the public language."""

from tilewright.ops._attention import scaled_dot_product_attention
from tilewright.ops._convolutions import conv1d, conv2d, conv3d
from tilewright.ops._elementwise import add, dropout, gelu, rotary_embedding, silu, swiglu
from tilewright.ops._losses import cross_entropy
from tilewright.ops._norms import layer_norm, rms_norm
from tilewright.ops._pools import (
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from tilewright.ops._products import addmm, bmm, linear, mm, scaled_mm
from tilewright.ops._reductions import log_softmax, softmax, sum

__all__ = [
    "add",
    "addmm",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "bmm",
    "conv1d",
    "conv2d",
    "conv3d",
    "cross_entropy",
    "dropout",
    "gelu",
    "layer_norm",
    "linear",
    "log_softmax",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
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
