"""The gallery's rows again, at the sizes of other models and batches."""

from dataclasses import replace

import indexing_rows
import quantized_rows
import scan_rows
import training_rows

_EXPERTS = [(512, 2048, 768, 128, 8), (3000, 2880, 2880, 32, 4), (8192, 4096, 3584, 8, 2)]

SIZES = {
    "indexed/moe-gather": _EXPERTS,
    "indexed/moe-scatter": _EXPERTS,
    "indexed/paged": [(16, 4, 7, 128, 32, 8192), (256, 8, 8, 64, 16, 1024)],
    "indexed/paged-batch-2": [(1, 8, 4, 128, 64, 65536)],
    "indexed/block-sparse": [(32, 4096, 64, 128, 6), (8, 32768, 128, 128, 24)],
    "indexed/documents": [(32, 4096, 64, 700), (8, 12000, 128, 3100)],
    "quantized/int4": [(8, 4096, 11008), (32, 5120, 13824), (4, 14336, 4096)],
    "quantized/fp8-blocks": [(1024, 2048, 7168), (8192, 4096, 1536)],
    "cumsum/16777216": [(1_000_003,), (100_000_000,)],
    "selective_scan": [(1, 4096, 1536, 16), (16, 500, 5120, 16)],
    "linear_attention": [(16, 16384, 64), (256, 1024, 128)],
    "sampling": [(1, 151936), (256, 32000), (8, 262144)],
    "adamw/96": [(3, 2048)],
    "adamw/448": [(100, 7, 1000)],
    "train/loss-gradient-by-hand": [(4096, 768, 50304), (1000, 4096, 32000)],
}

ROWS = [
    replace(
        row,
        name=f"sweep/resized/{row.name.replace('/', '-')}/{'x'.join(map(str, sizes))}",
        sizes=sizes,
    )
    for module in (indexing_rows, quantized_rows, scan_rows, training_rows)
    for row in module.ROWS
    for sizes in SIZES.get(row.name, ())
]
