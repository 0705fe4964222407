"""Device times of calls, and the GPU's measured limits."""

import functools
import random
import statistics
import time

import torch
from rows import device

_SECONDS, _FEWEST_ROUNDS, _MOST_ROUNDS = 0.2, 9, 60
_FIRST_DELAY, _LONGEST_DELAY = 200_000, 12_800_000
"""In the GPU's cycles."""


class _Clock:
    """Times one call. The device is held up until the host has queued all of it."""

    def __init__(self, call):
        self._call, self._delay, self._events = call, 0, []
        self.includes_host = False
        """Whether no delay was enough, as for a call that waits for the device."""

    def sample(self):
        while True:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            if self._delay:
                torch.cuda._sleep(self._delay)
            _flush_buffer().zero_()
            start.record()
            self._call()
            end.record()
            if self.includes_host or not start.query():
                self._events.append((start, end))
                return
            self._delay = max(2 * self._delay, _FIRST_DELAY)
            if self._delay > _LONGEST_DELAY:
                self._delay, self.includes_host = 0, True

    def microseconds(self):
        torch.cuda.synchronize()
        return [1000 * start.elapsed_time(end) for start, end in self._events]


@functools.cache
def _flush_buffer():
    size = 5 * torch.cuda.get_device_properties().L2_cache_size
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def _on_the_host(call):
    start = time.perf_counter()
    call()
    return {"us": 1e6 * (time.perf_counter() - start), "includes_host": False}


def in_turns(calls):
    """For each call by name, its median microseconds with the L2 cache flushed."""
    if device() == "cpu":
        return {name: _on_the_host(call) for name, call in calls.items()}
    torch.cuda.synchronize()  # It raises if an earlier call has spoilt this process.
    if not calls:
        return {}
    clocks = {name: _Clock(call) for name, call in calls.items()}
    order, shuffle = list(clocks.values()), random.Random(0).shuffle
    for clock in order:
        clock.sample()
    rounds = int(1e6 * _SECONDS / max(sum(clock.microseconds()[0] for clock in order), 1))
    for _ in range(min(max(rounds, _FEWEST_ROUNDS), _MOST_ROUNDS)):
        shuffle(order)  # A call's speed depends on the heat that the last one left.
        for clock in order:
            clock.sample()
    return {
        name: {"us": statistics.median(c.microseconds()[1:]), "includes_host": c.includes_host}
        for name, c in clocks.items()
    }


def limits():
    """Bytes a microsecond of a copy, and operations a microsecond of cuBLAS by item size.

    The products are of zeros, which draw the least power and so run at the highest clock.
    """
    n = 8192 if device() == "cuda" else 32
    source = torch.zeros(8 * n * n, dtype=torch.uint8, device=device())
    half = torch.zeros(n, n, dtype=torch.float16, device=device())
    calls = {"copy": functools.partial(torch.empty_like(source).copy_, source)}
    single = half[: n // 4, : n // 4].float()
    calls["2"], calls["4"] = lambda: half @ half, lambda: single @ single
    if device() == "cuda" and torch.cuda.get_device_capability() >= (8, 9):
        byte, one = half.to(torch.float8_e4m3fn), torch.ones((), device="cuda")
        options = {"out_dtype": torch.bfloat16, "use_fast_accum": True}
        calls["1"] = lambda: torch._scaled_mm(byte, byte.T, one, one, **options)
    for call in calls.values():
        call()
    times = {name: found["us"] for name, found in in_turns(calls).items()}
    bandwidth = 2 * source.nbytes / times.pop("copy")
    times["4"] *= 4**3  # Its matrix is smaller, as no tensor cores multiply it.
    return {"bandwidth": bandwidth, "peak": {size: 2 * n**3 / us for size, us in times.items()}}
