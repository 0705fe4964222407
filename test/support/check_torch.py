"""Compares `torch.compile(backend="tilewright")` with eager, on PyTorch's op samples and models.

Every op gets its first sample before any gets a second, so a short run is a broad one.

It compares values, gradients and strides, and fails on any crash or mismatch. It skips the values
of random and uninitialised results, and samples on which eager or `aot_eager` fails too.
"""

import argparse
import gc
import importlib
import math
import os
import random
import time
from collections import Counter, defaultdict
from fnmatch import fnmatchcase

from support import workers

PATIENCE = 180
"""Seconds for one sample and the start of its worker, after which it counts as a hang."""


def parse_options():
    parser = argparse.ArgumentParser(prog="check-torch", description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("ops", nargs="*", default=["*"], help="names in op_db or patterns: sum, '*norm', 'model.*'")
    add("--device", choices=["cpu", "cuda"], default="cpu", help="the CPU runs the interpreter")
    add("--jobs", type=int, default=1, help="how many processes")
    add("--seconds", type=float, default=math.inf, help="when to stop, done or not")
    add("--samples", type=int, default=16, help="how many of each op, at most")
    add("--seed", type=int, default=0, help="chooses the samples and their order")
    add("--compile", action="store_true", help="on the CPU, also compile each kernel to a cubin")
    add("--dynamic", action="store_true", help="compile with dynamic shapes")
    add("--verbose", action="store_true", help="print what became of every sample")
    return parser.parse_args()


def _samples():
    """Only workers import this, since it may start CUDA, which a fork does not survive."""
    return importlib.import_module("support.torch_samples")


def _names(options):
    ((_, names),) = workers.results(lambda _: _samples().names(), [None], 1, math.inf, PATIENCE)
    if isinstance(names, workers.Lost):
        raise SystemExit("error: cannot import PyTorch's op samples, which need expecttest")
    names = [name for name in names if any(fnmatchcase(name, wanted) for wanted in options.ops)]
    random.Random(options.seed).shuffle(names)
    return sorted(names, key=lambda name: not name.startswith("model."))  # They take longest.


def _outcomes(options, names, deadline):
    """For each sample: its op, what became of it, and the details."""

    def check(item):
        samples = _samples()
        return samples.check(*item, options), samples.is_spoiled()

    items = [(name, number) for number in range(options.samples) for name in names]
    results = workers.results(check, items, options.jobs, deadline, PATIENCE, lambda r: r[1])
    for (name, number), result in results:
        if isinstance(result, workers.Lost):
            yield name, "failed", f"sample {number}: {result}"
        elif result[0] is not None:
            yield name, *result[0]


def main():
    options, start = parse_options(), time.monotonic()
    os.environ.setdefault("TILEWRIGHT_TUNING", "off")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    importlib.import_module("torch")  # Once, for all workers.
    gc.freeze()
    gc.set_threshold(50_000)

    names, ops = _names(options), defaultdict(Counter)
    for name, outcome, details in _outcomes(options, names, start + options.seconds):
        ops[outcome][name] += 1
        if options.verbose or (outcome == "failed" and ops[outcome][name] <= 2):
            print(f"{name}: {outcome}: {details}", flush=True)

    reached = set().union(*ops.values())
    total, seconds = sum(counts.total() for counts in ops.values()), time.monotonic() - start
    print(f"\n{total} samples of {len(reached)} of {len(names)} ops in {seconds:.0f} s")
    for outcome, counts in sorted(ops.items()):
        listed = ": " + ", ".join(sorted(counts)) if outcome.startswith(("fail", "skip")) else ""
        print(f"{counts.total():6} {outcome} ({len(counts)} ops){listed}")
    if "failed" in ops:
        raise SystemExit(1)
    if not any("our kernels" in outcome for outcome in ops):
        raise SystemExit("error: no sample ran a kernel of ours")


if __name__ == "__main__":
    main()
