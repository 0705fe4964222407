"""One model on one task, in a process of its own: its contenders are compiled, and later timed."""

import copy
import fcntl
import statistics
import time
from collections import defaultdict
from contextlib import contextmanager
from unittest import mock

import torch
from architectures import ARCHITECTURES, Scale
from measuring import failure
from rows import OURS, device
from tasks import TASKS, Lengths
from torch._inductor.runtime.benchmarking import benchmarker

from tilewright import pytorch
from tilewright.backends.cuda.bench import Timer

_SAMPLE = 2**20
"""The error of a larger tensor is taken from this many of its elements."""
_ROUNDS, _CALLS = 5, 8


class Turns:
    """One process at a time may time anything on the GPU, so that the tuners see it quiet."""

    def __init__(self, path):
        self._path, self.waited = path, 0.0

    @contextmanager
    def taken(self):
        with self._path.open("w") as file:
            start = time.perf_counter()
            fcntl.flock(file, fcntl.LOCK_EX)
            self.waited += time.perf_counter() - start
            yield

    @contextmanager
    def for_tuners(self):
        bench = Timer.bench

        @contextmanager
        def ours(*args):
            with self.taken(), bench(*args) as found:
                yield found

        theirs = self.taken()(benchmarker.benchmark_gpu)
        with (
            mock.patch.object(Timer, "bench", ours),
            mock.patch.object(benchmarker, "benchmark_gpu", theirs),
        ):
            yield


def _seconds(call, *args):
    """The result, and the time until the device is done."""
    synchronize = torch.cuda.synchronize if device() == "cuda" else lambda: None
    synchronize()
    start = time.perf_counter()
    result = call(*args)
    synchronize()
    return result, time.perf_counter() - start


def _sampled(results):
    def sample(x):
        return x.flatten()[:: x.numel() // _SAMPLE | 1].cpu().double()

    return {name: torch.cat([*map(sample, tensors)]) for name, tensors in results.items()}


class Trial:
    """`publish` gets the row's entry in the JSON, whenever that has grown."""

    def __init__(self, name, options, turns, publish):
        self._options, self._turns, self._publish = options, turns, publish
        self._found, self._models = defaultdict(dict), {}
        architecture, task = name.split("/")
        scale = Scale(options.layers, options.tiny, options.dropout)
        torch.manual_seed(0)
        model, inputs = ARCHITECTURES[architecture].build(scale)
        with turns.taken():
            exact = TASKS[task](copy.deepcopy(model), inputs, scale, is_exact=True)
            self._expected = _sampled(exact.run(exact.model))
            del exact
            self._task = TASKS[task](model, inputs, scale, is_exact=False)
            self._first_call("eager", self._task.model)
        torch.compile(torch.sin, backend="aot_eager")(torch.ones(2))  # No one pays for the imports.

    @contextmanager
    def _attempt(self, contender):
        """Gives what is known of the contender. One that fails is out."""
        try:
            yield self._found[contender]
        except Exception as error:
            self._found[contender] |= failure(error)
            self._models.pop(contender, None)
        card = torch.cuda.get_device_name() if device() == "cuda" else "no GPU: the interpreter"
        self._publish({"card": card, "contenders": dict(self._found)})
        torch.cuda.empty_cache()

    def _first_call(self, contender, model):
        task, waited = self._task, self._turns.waited
        with self._attempt(contender) as found:
            task.rewind()
            results, seconds = _seconds(task.run, model)
            found["first_call_s"] = seconds - (self._turns.waited - waited)
            found["errors"] = {
                name: ((x - self._expected[name]).norm() / self._expected[name].norm()).item()
                for name, x in _sampled(results).items()
            }
            del results
            for length in task.early if isinstance(task, Lengths) else ():
                task.run_at(model, length)
            self._models[contender] = model

    def compile(self, backend, cold_seconds=None):
        """The seconds of its first call. `cold_seconds` are those of one that filled its cache."""
        settings = {"backend": backend, "dynamic": self._task.dynamic, "mode": self._options.mode}
        with self._turns.for_tuners():
            self._first_call(backend, torch.compile(self._task.model, **settings))
        with self._attempt(backend) as found:
            if cold_seconds:
                found["first_call_s"] = cold_seconds
            if backend == OURS:
                found["reports"] = [*map(str, pytorch.reports())]
            if backend == OURS and self._options.profile:
                found["graphs"] = [report.graph for report in pytorch.reports()]
        return found.get("first_call_s")

    def time(self):
        samples, rounds = defaultdict(list), 1 if self._options.tiny else _ROUNDS
        for contender, model in list(self._models.items()):
            with self._attempt(contender) as found:
                found |= self._new_lengths(model) | self._peak(model)
        for _ in range(rounds):
            for contender, model in self._models.items():
                samples[contender].append(self._milliseconds(model))
        for contender, model in list(self._models.items()):
            with self._attempt(contender) as found:
                found["ms"] = statistics.median(samples[contender])
                if self._options.profile and contender != "eager":
                    found["kernels"] = self._kernels(model)

    def _milliseconds(self, model):
        """Of one call among several in a row, as a loop over batches would see it."""
        calls = 1 if self._options.tiny else _CALLS

        def run():
            for _ in range(calls):
                self._task.run(model)

        self._task.rewind()
        return 1000 * _seconds(run)[1] / calls

    def _new_lengths(self, model):
        if not isinstance(task := self._task, Lengths):
            return {}
        return {"new_lengths_ms": [1000 * _seconds(task.run_at, model, n)[1] for n in task.late]}

    def _peak(self, model):
        """With the weights. It also warms up, and CUDA graphs are recorded by the second call."""
        if device() == "cpu":
            return {}
        self._task.rewind()
        torch.cuda.reset_peak_memory_stats()
        for _ in range(3):
            self._task.run(model)
        return {"peak_mb": torch.cuda.max_memory_allocated() / 2**20}

    def _kernels(self, model):
        """What the device did in one call, in order: each kernel's name and microseconds."""
        kind = device().upper()
        self._task.rewind()
        activities = [getattr(torch.profiler.ProfilerActivity, kind)]
        with torch.profiler.profile(activities=activities) as profile:
            _seconds(self._task.run, model)
        events = [event for event in profile.events() if event.device_type.name == kind]
        events.sort(key=lambda event: event.time_range.start)
        return [(event.name[:120], round(event.time_range.elapsed_us(), 1)) for event in events]
