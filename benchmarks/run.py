"""Time `tilewright.ops` beside eager PyTorch, torch.compile and NineToothed.

    python benchmarks/run.py                          every row but the sweeps
    python benchmarks/run.py matmul 'attention/1*'    the rows that match
    python benchmarks/run.py sweep --baselines eager  seeded sizes, and those of transformers
    python benchmarks/run.py cliffs --baselines eager other layouts, types and sizes of some rows
    python benchmarks/run.py --redraw results.json    the table and the plot again, with no GPU

It writes results.json, results.md and results.png. Processes first fill the compile caches side by
side. Then one process tunes, checks each result against a reference, and times.
"""

import argparse
import functools
import importlib
import json
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, wait
from importlib.metadata import version
from pathlib import Path

import report

JOB_SECONDS = 120


@functools.cache
def configure_torch():
    import torch._inductor.compile_fx  # It may start CUDA, so the process that forks leaves it.

    torch.set_num_threads(1)
    torch.backends.cudnn.benchmark = True
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 1000
    torch._functorch.config.donated_buffer = False  # A backward pass runs many times.
    torch._inductor.config.compile_threads = 1
    # What Inductor times while the caches fill, on a crowded GPU, must not be kept.
    torch._inductor.config.autotune_local_cache = False


def new_pool(processes):
    """This process never touches the GPU, so that it can fork."""
    return ProcessPoolExecutor(processes, multiprocessing.get_context("fork"))


def job(function, *args):
    """A job that hangs ends its own process."""
    signal.alarm(JOB_SECONDS)
    try:
        configure_torch()
        return function(*args)
    finally:
        signal.alarm(0)


def call_once(name, group, tiny):
    import measuring
    import rows

    row = rows.all_rows()[name]
    inputs = measuring.inputs_of(row, tiny)
    for function in row.contenders([group]).values():
        measuring.prepared(row, function, inputs)()


def fill_caches(chosen, groups, options):
    """Failures are left for the timing process to meet and report."""
    jobs = [
        (row.name, group, options.tiny)
        for group in sorted(groups, key=lambda group: group != "compile")  # The longest first.
        for row in reversed(chosen)
        if group != "eager" and row.contenders([group])
    ]
    with new_pool(min(options.jobs, len(jobs))) as pool:
        wait([pool.submit(job, call_once, *arguments) for arguments in jobs])


def forget_tuning():
    """Only compiled kernels stay, so that the timing process tunes on a quiet GPU."""
    import tilewright as tw

    for entry in tw.cache.entries():
        if entry.kind != "kernel":
            entry.path.unlink()


def describe_gpu():
    import rows
    import timing
    import torch

    gpu = torch.cuda.get_device_name() if rows.device() == "cuda" else "no GPU: the interpreter"
    return {"card": gpu, "limits": timing.limits()}


def measure(name, *args):
    import measuring
    import rows

    return measuring.measure(rows.all_rows()[name], *args)


def time_rows(pool, chosen, groups, options):
    import measuring

    document = {
        "format": "tilewright-benchmarks",
        "version": 1,
        **pool.submit(job, describe_gpu).result(),
        "versions": {name: version(name) for name in ("torch", "triton")},
        "tuning": options.tuning,
        "rows": {},
    }
    for row in chosen:
        arguments = row.name, groups, options.tiny, document["limits"]
        try:
            entry = pool.submit(job, measure, *arguments).result()
        except Exception as error:  # A fault on the GPU spoils its process for good.
            entry = measuring.failure(error)
            pool.shutdown()
            pool = new_pool(1)
        document["rows"][row.name] = entry
        (options.out / "results.json").write_text(json.dumps(document, indent=1) + "\n")
        print(report.line(row.name, entry), file=sys.stderr, flush=True)
    pool.shutdown()
    return document


def run(parser, options, cache):
    for tool in ("TILEWRIGHT", "TRITON", "TORCHINDUCTOR"):
        os.environ[f"{tool}_CACHE_DIR"] = str(cache / tool.lower())
    os.environ["TILEWRIGHT_TUNING"] = options.tuning
    rows = importlib.import_module("rows")
    skipped = [*options.skip, *([] if options.patterns else ["sweep", "cliffs"])]
    chosen = [
        row
        for name, row in rows.all_rows().items()
        if rows.matches(name, options.patterns or ["*"]) and not rows.matches(name, skipped)
    ]
    if not chosen:
        parser.error("no row matches")
    if options.list:
        print(*(row.name for row in chosen), sep="\n")
        parser.exit()
    groups = [
        rows.OURS,
        *(baseline for baseline in options.baselines.split(",") if baseline != "none"),
    ]
    if unknown := set(groups[1:]) - set(rows.BASELINES):
        parser.error(f"{unknown.pop()!r} is none of the baselines: {', '.join(rows.BASELINES)}")
    timer = new_pool(1)
    if not options.tiny and timer.submit(rows.device).result() == "cpu":
        parser.error("there is no GPU; --tiny tries the command without one")
    timer.submit(configure_torch)
    start = time.perf_counter()
    if options.jobs > 0:
        fill_caches(chosen, groups, options)
        print(f"filled the caches in {time.perf_counter() - start:.0f} s", file=sys.stderr)
    forget_tuning()
    options.out.mkdir(parents=True, exist_ok=True)
    document = time_rows(timer, chosen, groups, options)
    print(f"done in {time.perf_counter() - start:.0f} s\n", file=sys.stderr)
    return document


def merged(paths):
    """The rows of several runs on one GPU. A later run's replace an earlier one's."""
    documents = [json.loads(path.read_text()) for path in paths]
    if len(gpus := {document["card"] for document in documents}) > 1:
        sys.exit(f"these runs are from different GPUs: {', '.join(sorted(gpus))}")
    rows = {name: row for document in documents for name, row in document["rows"].items()}
    return documents[-1] | {"rows": rows}


def main():
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    add = parser.add_argument
    add("patterns", nargs="*", help="of rows; one takes the rows below it too")
    add("--skip", action="append", default=[], metavar="PATTERN", help="rows to leave out")
    add("--list", action="store_true", help="only name the rows")
    add(
        "--baselines",
        "--peers",
        default="eager,compile,ninetoothed",
        help="some of %(default)s; or none",
    )
    add("--tuning", choices=("off", "quick", "full"), default="quick", help="our level")
    add("--out", type=Path, default=Path("build/benchmarks"), help="default: %(default)s")
    add("--cache", type=Path, help="a folder in which compiled code outlasts the run")
    add("--jobs", type=int, default=os.cpu_count(), help="processes that fill the caches, or 0")
    add("--tiny", action="store_true", help="sizes of at most 16, to try the command on a CPU")
    add("--redraw", type=Path, nargs="+", metavar="JSON", help="report these runs, and run nothing")
    options = parser.parse_args()
    if options.redraw:
        document = merged(options.redraw)
    else:
        with tempfile.TemporaryDirectory() as folder:
            document = run(parser, options, (options.cache or Path(folder)).resolve())
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "results.md").write_text(table := report.table(document))
    print(table, end="")
    try:
        report.plot(document, options.out / "results.png")
    except ModuleNotFoundError as error:
        print(f"there is no plot, for want of {error.name}", file=sys.stderr)
    return int(any(map(report.has_failed, document["rows"].values())))


if __name__ == "__main__":
    sys.exit(main())
