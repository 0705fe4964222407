"""How compile time and memory grow with a kernel, and whether memory stays flat over time.

    growth      kernels of several shapes, at 1, 3 and 10 times a usual size
    compiles    1,000 different kernels, each compiled and dropped
    launches    a million launches, then 50 kernels that are launched and dropped (needs a GPU)

Times are CPU seconds. Each row runs in a process of its own, and none uses your caches.
"""

import argparse
import fnmatch
import gc
import json
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import tilewright as tw
import tilewright.language as tl

FACTORS = 1, 3, 10
OUR_STAGES = "front end", "Tilewright passes"
MATRIX = tw.spec((4096, 4096), tw.float32)


def arithmetic(x, *, size: tl.constexpr):
    for i in tl.static_range(50 * size):
        x = tl.maximum(x * 0.5 + i, x)
    return x


def reductions(x, *, size: tl.constexpr):
    for _ in tl.static_range(2 * size):
        x = x - tl.sum(x * x) * 0.25
    return x


def branches(x, limit, *, size: tl.constexpr):
    for i in tl.static_range(5 * size):
        if limit > i:
            x = x * x + i
    return x


def loops(x, iterations, *, size: tl.constexpr):
    for i in tl.static_range(2 * size):
        for _ in range(iterations + i):
            x = x * x + i
    return x


def nested(x, depth):
    return x if depth == 0 else nested(x * x, depth - 1) + x


def helpers(x, *, size: tl.constexpr):
    return nested(x, 5 * size)


def in_notation(expression, body, *scalars):
    return lambda size: tw.kernel(expression)(body).compile(MATRIX, *scalars, size=size)


def arguments(size):
    with tw.Builder("arguments") as b:
        out, *inputs = (b.array(f"x{i}", ["m", "n"], tw.float32) for i in range(4 * size))
        out.store(sum(x.load() for x in inputs))
    return b.kernel.compile(*[MATRIX] * 4 * size)


def accesses(size):
    with tw.Builder("accesses") as b:
        x = b.array("x", ["m", "n"], tw.float32).tile((8, 128))
        with b.grid(x.shape[0]) as (i,):
            for j in range(4 * size):
                x[i, j + 1] = x[i, j] + x[i, j + 1]
    return b.kernel.compile(MATRIX)


def dots(size):
    with tw.Builder("dots") as b:
        x, y, out = (b.array(name, ["m", "n"], tw.float16).tile((64, 64)) for name in "xyz")
        with b.grid(*out.shape) as (i, j):
            total = 0.0
            for _ in range(size):
                total = b.loop(0, x.shape[1], lambda k, acc: acc + x[i, k] @ y[k, j], total) * 0.5
            out[i, j] = total
    return b.kernel.compile(*[tw.spec(MATRIX.shape, tw.float16)] * 3)


SHAPES = {
    "arithmetic": in_notation("m n -> m n", arithmetic),
    "reductions": in_notation("b... [n] -> b... [n]", reductions),
    "branches": in_notation("m n, -> m n", branches, 3),
    "loops": in_notation("m n, -> m n", loops, 3),
    "helpers": in_notation("m n -> m n", helpers),
    "arguments": arguments,
    "accesses": accesses,
    "dots": dots,
}
"""Each compiles a kernel that is `size` times a usual one."""


def megabytes(process="self"):
    gc.collect()
    pages = int(Path(f"/proc/{process}/statm").read_text().split()[1])
    return pages * resource.getpagesize() / 2**20


def workers_megabytes():
    lists = Path("/proc/self/task").glob("*/children")
    return sum(megabytes(child) for path in lists for child in path.read_text().split())


def numbered(number):
    """A small kernel with constants, names and types that no other number gives."""
    with tw.Builder(f"kernel{number}") as b:
        x = b.array("x", [f"rows{number}", 3 + number], tw.float32).tile((1, 3 + number))
        with b.grid(x.shape[0]) as (i,):
            x[i, 0] = x[i, 0] + number
    return b.kernel


def compile_numbered(number):
    return numbered(number).compile(tw.spec((1000, 3 + number), tw.float32))


def growth(shape, size):
    compile_numbered(0)  # The first compilation also pays for imports.
    before, start = megabytes(), time.process_time()
    timings = SHAPES[shape](size).timings
    ours, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    theirs = sum(s.user_time + s.system_time for s in timings if s.name not in OUR_STAGES)
    return {"ours s": ours, "Triton s": theirs, "peak MiB more": max(peak / 1024 - before, 0)}


def compiles(count):
    row = {}
    for number in range(1, count + 1):
        compile_numbered(number)
        if number in (count // 10, count // 2, count):
            row[f"MiB at {number}"] = megabytes()
        if number % 10 == 9:
            row["worker's most MiB"] = max(row.get("worker's most MiB", 0), workers_megabytes())
    return row


def launches():
    import torch

    def note(label):
        torch.cuda.synchronize()
        free, total = torch.cuda.mem_get_info()
        row.update({f"MiB at {label}": megabytes(), f"GPU at {label}": (total - free) / 2**20})

    row, kernel = {}, numbered(1)
    arrays = [torch.zeros((rows, 4), device="cuda") for rows in range(1, 101)]
    for iteration in range(1, 10_001):
        for x in arrays:
            kernel(x)
        if iteration in (1000, 10_000):
            note(iteration * len(arrays))
    if not all((x == 10_000).all() for x in arrays):
        raise AssertionError("some launches were lost")
    for number in range(1, 51):
        numbered(number)(torch.zeros((8, 3 + number), device="cuda"))
        if number in (10, 50):
            note(f"{number} kernels")
    return row


def run_alone(function):
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(TILEWRIGHT_CACHE_DIR=folder, TILEWRIGHT_TUNING="off")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(function).result()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", help="patterns; by default all but launches")
    parser.add_argument("--compiles", type=int, default=1000, help="how many kernels")
    parser.add_argument("--json", type=Path, help="a file for the results")
    options = parser.parse_args()
    rows = {f"growth/{s}/{n}": partial(growth, s, n) for s in SHAPES for n in FACTORS}
    rows |= {"compiles": partial(compiles, options.compiles), "launches": launches}
    patterns, results = options.rows or ["growth", "compiles"], {}
    for name, function in rows.items():
        if any(fnmatch.fnmatch(f"{name}/", f"{pattern}/*") for pattern in patterns):
            results[name] = run_alone(function)
            figures = ", ".join(f"{key} {value:.2f}" for key, value in results[name].items())
            print(f"{name}: {figures}", flush=True)
            if options.json:
                options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
