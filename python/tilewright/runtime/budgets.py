"""How many candidates each launch of a model's graph is worth.

Each one takes about a second to compile, and the cost model's pick is seldom far from the best. So
only the launches that take much of the graph's time are tuned.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from tilewright.core.errors import Error
from tilewright.core.tables import insert
from tilewright.core.targets import Target
from tilewright.core.workers import Workers
from tilewright.runtime.calls import Call
from tilewright.runtime.kernel import Kernel

SHARES = 0.08, 0.2
"""A launch gets one more candidate for each of these shares of the time that it reaches."""
SHORT = 8
"""In the time of an empty launch. Below that, its config changes little."""


def limits(
    calls: Sequence[tuple[Kernel, Call]], counts: Sequence[int], gpu: Target, workers: Workers
) -> list[int]:
    """For some distinct calls, which are made so many times each."""
    each = [wait() for wait in [_cycles(kernel, call, gpu, workers) for kernel, call in calls]]
    totals = [count * cycles for count, cycles in zip(counts, each, strict=True)]
    whole, short = sum(totals), SHORT * gpu.hardware.launch
    return [
        1 + sum(cycles > short and total >= share * whole for share in SHARES)
        for cycles, total in zip(each, totals, strict=True)
    ]


def limited(kernel: Kernel, limit: int | None) -> Kernel:
    """A level that the kernel or its caller has asked for is left alone."""
    choices = kernel._choices
    if limit is None or choices.tuning or (choices.max_candidates or limit + 1) <= limit:
        return kernel
    if (found := kernel._nodes.get(key := ("candidates", limit))) is None:
        found = kernel.configure()
        found._start_afresh(replace(choices, max_candidates=limit))
        insert(kernel._nodes, key, found)
    return found


def _cycles(kernel: Kernel, call: Call, gpu: Target, workers: Workers) -> Callable[[], float]:
    """Roughly. One schedule is enough to tell, and with no dot the bytes are."""
    moved = sum(min(len(x.span), x.size * x.dtype.itemsize) for x in call.arrays.values())
    least = gpu.hardware.launch + moved / (gpu.hardware.dram_bytes * gpu.multiprocessors)
    if call.kernel.fixed or not call.kernel.profile.has_dots:
        return lambda: least
    strides = {index: array.strides for index, array in call.arrays.items()}
    pinned = kernel._choices.pinned
    if not pinned.needs_specialization:
        plain = {"warps": pinned.warps or 8, "stages": pinned.stages or 3}
        pinned = replace(pinned, warp_specialize=False, **plain)  # type: ignore[arg-type]
    estimate = partial(call.kernel.profile.cycles, call.sizes, gpu, pinned, strides)
    return workers.start(partial(_or_else, estimate, least))


def _or_else(estimate: Callable[[], float], default: float) -> float:
    with suppress(Error):
        return float(estimate())
    return default
