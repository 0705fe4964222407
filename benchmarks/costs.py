"""What a kernel costs apart from its time on the GPU: launching, compiling and tuning.

A row is WORKLOAD/MEASURE. Each runs in a process of its own, and none uses your caches.

    launch            host time for each launch, beside torch.add, Triton and NineToothed
    launch/compile    the same, beside torch.compile
    */off             a first call with tuning off and a cold cache, and our passes' share of it
    */quick           a first call with the default tuning and a cold cache
    */warm            a first call in a new process, after */quick
    */full            the full search, after */quick, and the speed of the other rows' choices
    */ninetoothed     NineToothed's first call with a cold cache, which takes minutes

By default it runs all but launch/compile and */ninetoothed.
"""

import argparse
import fnmatch
import importlib
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch
from torch.nn import functional

import tilewright as tw
import tilewright.language as tl

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
MEASURES = "off", "quick", "warm", "full", "ninetoothed"
SLOW = "launch/compile", "*/ninetoothed"


def random(*shape):
    return torch.randn(shape, dtype=torch.float16, device="cuda")


def matmul():
    a, b = random(4096, 4096), random(4096, 4096)
    return (a, b, torch.empty_like(a)), {}, lambda: a.float() @ b.float()


def attention():
    q, k, v = (random(4, 48, 1024, 64) for _ in range(3))
    expected = partial(functional.scaled_dot_product_attention, q.float(), k.float(), v.float())
    return (q, k, v, 64**-0.5, torch.empty_like(q)), {}, expected


def conv2d():
    x, weight = random(4, 512, 14, 14), random(512, 512, 3, 3)
    args = x, weight, random(512).zero_(), random(4, 512, 12, 12)
    return args, {"stride": 1, "padding": 0}, lambda: functional.conv2d(x.float(), weight.float())


WORKLOADS = {workload.__name__: workload for workload in (matmul, attention, conv2d)}
"""Each gives arguments that end with the output, keywords, and a way to get the right result."""


def ours(name):
    """Importing an example defines its kernel."""
    sys.path.insert(0, str(EXAMPLES))
    return getattr(importlib.import_module(name), name)


def check(out, expected):
    error = ((out.float() - expected).norm() / expected.norm()).item()
    if not error < 5e-3:
        raise AssertionError(f"the result has a relative error of {error}")


def timed(function):
    torch.cuda.synchronize()
    start = time.perf_counter()
    result = function()
    torch.cuda.synchronize()
    return result, time.perf_counter() - start


def launch_times(with_compile):
    """Microseconds of the host's time. Batches are short, so that the GPU's queue never fills."""
    import cost_baselines

    launches = {
        "tilewright": ours("add"),
        "torch.add": lambda x, y, out: torch.add(x, y, out=out),
        "Triton": cost_baselines.triton_add(),
        "NineToothed": cost_baselines.add(),
    }
    if with_compile:
        launches["torch.compile"] = torch.compile(lambda x, y, out: out.copy_(x + y))
    x, y, out = (random(4096) for _ in range(3))
    for launch in launches.values():
        launch(x, y, out.fill_(torch.nan))
        check(out, x.float() + y.float())
    leaf, softmax = x.clone().requires_grad_(), tw.kernel("[n] -> [n]")(lambda x: tl.softmax(x, 0))
    check(softmax(leaf), leaf.float().softmax(0))
    launches["recording a gradient"] = lambda *_: softmax(leaf)
    launches["torch.softmax recording one"] = lambda *_: leaf.softmax(0)
    batch, samples = range(200), {name: [] for name in launches}
    for _ in range(25):
        for name, launch in launches.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in batch:
                launch(x, y, out)
            samples[name].append((time.perf_counter() - start) / len(batch) * 1e6)
    times = {f"{name} us": statistics.median(values) for name, values in samples.items()}
    return times | {"of Triton's": times["tilewright us"] / times["Triton us"]}


def first_call(name, measure, earlier):
    """`earlier` has the rows of this workload that have run."""
    if measure == "ninetoothed":
        define = getattr(importlib.import_module("cost_baselines"), name)
    else:
        define = partial(ours, name)
        os.environ["TILEWRIGHT_TUNING"] = "quick" if measure == "warm" else measure
    args, keywords, expected = WORKLOADS[name]()
    args[-1].fill_(torch.nan)
    kernel, defining = timed(define)
    _, calling = timed(lambda: kernel(*args, **keywords))
    check(args[-1], expected())
    row = {"define s": defining, "first call s": calling}
    if measure == "ninetoothed":
        if quick := earlier.get("quick"):
            row["ours over theirs"] = (quick["define s"] + quick["first call s"]) / (
                defining + calling
            )
        return row
    compiled = kernel.compile(*args, **keywords)
    if measure == "off":
        seconds = {stage.name: stage.wall_time for stage in compiled.timings}
        row["our passes' share"] = seconds["Tilewright passes"] / compiled.timings.get_total_time()
        row["stages"] = seconds
    if measure == "full":
        configs = {
            level: earlier[level]["config"] for level in ("off", "quick") if level in earlier
        }
        kernels = {level: kernel.configure(tuning="off", **c) for level, c in configs.items()}
        calls = {k: partial(v, *args, **keywords) for k, v in {"full": kernel, **kernels}.items()}
        times = device_times(calls)
        row["full us"] = times["full"]
        row |= {f"{level} over full": times[level] / times["full"] for level in configs}
        row["trials"] = [trial for result in tw.tuning.results() for trial in result.trials]
    return row | {"config": compiled.config}


def device_times(calls):
    """Median microseconds, in turns, with the L2 cache flushed."""
    flush = torch.empty(2**28, dtype=torch.uint8, device="cuda")
    events = {name: [] for name in calls}
    for call in calls.values():
        call()
    for _ in range(60):
        for name, call in calls.items():
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            flush.zero_()
            start.record()
            call()
            end.record()
            events[name].append((start, end))
    torch.cuda.synchronize()
    return {k: 1000 * statistics.median(s.elapsed_time(e) for s, e in v) for k, v in events.items()}


def in_folder(folder, function, *args):
    folder.mkdir(exist_ok=True)
    os.environ["HOME"] = str(folder)  # NineToothed's cache has no setting of its own.
    for tool in ("TILEWRIGHT", "TRITON", "TORCHINDUCTOR"):
        os.environ[f"{tool}_CACHE_DIR"] = str(folder / tool)
    return function(*args) | {"card": torch.cuda.get_device_name()}


def start(row, rows, root):
    """Start a row in a new process. This one never touches the GPU, so that it can fork."""
    name, _, measure = row.partition("/")
    earlier = {m: rows[f"{name}/{m}"] for m in MEASURES if "card" in rows.get(f"{name}/{m}", {})}
    job = (
        (launch_times, bool(measure)) if name == "launch" else (first_call, name, measure, earlier)
    )
    folder = root / f"{name}-{'quick' if measure in ('warm', 'full') else measure}"
    # A fork saves the imports, but its page faults would show in a time of milliseconds.
    context = multiprocessing.get_context("spawn" if measure == "warm" else "fork")
    pool = ProcessPoolExecutor(1, context)
    return pool, pool.submit(in_folder, folder, *job)


def finish(row, pool, future):
    with pool:
        try:
            result = future.result()
        except Exception as error:
            print(f"{row:22} FAILED: {error.__cause__ or error}", flush=True)
            return {"failed": str(error)}
    figures = (f"{key} {value:.3g}" for key, value in result.items() if isinstance(value, float))
    print(f"{row:22} {' | '.join(figures)}", flush=True)
    if "config" in result and not row.endswith("/warm"):
        print(f"{'':22} {result['config']}", flush=True)
    return result


def select(patterns):
    def matches(row, patterns):
        return any(fnmatch.fnmatch(row, pattern) for pattern in patterns)

    rows = ["launch", "launch/compile", *(f"{w}/{m}" for m in MEASURES for w in WORKLOADS)]
    chosen = {r for r in rows if (matches(r, patterns) if patterns else not matches(r, SLOW))}
    chosen |= {row.replace("/warm", "/quick") for row in chosen}
    return [row for row in rows if row in chosen]


def main():
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("patterns", nargs="*", help="of rows, such as 'matmul/*'")
    parser.add_argument("--json", type=Path, help="where to write all the figures")
    options = parser.parse_args()
    if not (chosen := select(options.patterns)):
        parser.error("no row matches")
    rows = {}

    def record(row, job):
        rows[row] = finish(row, *job)
        if options.json:
            options.json.write_text(json.dumps(rows, indent=1) + "\n")

    with tempfile.TemporaryDirectory() as root:
        together = [row for row in chosen if row.endswith("/ninetoothed")]
        for row in chosen:
            if row not in together:
                record(row, start(row, rows, Path(root)))
        # NineToothed compiles on one core, so its rows can share the minutes that they take.
        for row, job in [(row, start(row, rows, Path(root))) for row in together]:
            record(row, job)
    print("on", ", ".join({row["card"] for row in rows.values() if "card" in row}) or "no GPU")
    return int(any("failed" in row for row in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
