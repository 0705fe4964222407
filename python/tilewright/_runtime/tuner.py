"""Choosing a config: a known result, the cost model's pick, or the fastest of its candidates."""

import contextvars
import logging
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import Any

from tilewright._backends.triton.records import OutOfResources
from tilewright._core.errors import Error
from tilewright._core.targets import Target
from tilewright._dialects.tile import Config
from tilewright._runtime import results, store
from tilewright._runtime.bench import Bench, Sample, agree
from tilewright._runtime.calls import Call
from tilewright._runtime.choices import Choices, as_options
from tilewright._runtime.driver import Device, Stream
from tilewright._runtime.facts import gather_facts
from tilewright._runtime.plans import direct_plan
from tilewright._runtime.reporting import Progress
from tilewright._runtime.scratch import Scratch
from tilewright._runtime.variants import Candidate

QUICK_CANDIDATES = 5
QUICK_MIN_BYTES = 256 * 1024
"""With arrays smaller than this in all, a launch takes about as long whatever its config."""

_ATTEMPTS = 6
"""How many of the model's picks may fail before the first one's error stands."""

_log = logging.getLogger("tilewright")
_timing = threading.Lock()


def ranked(call: Call, choices: Choices, target: Target) -> list[Config]:
    """The cost model's configs, best first."""
    choices.check_names(call.kernel.profile.tile_names)
    return call.kernel.profile.configs(call.sizes, target, choices.pinned)


class Tuner:
    """Chooses for one call. With no device it can only follow the model."""

    def __init__(self, call: Call, choices: Choices, target: Target, device: Device | None) -> None:
        self._call, self._choices, self._target, self._device = call, choices, target, device
        self._name, self._level = call.kernel.signature.name, choices.level
        self._trials: dict[Config, dict[str, Any]] = {}
        self._errors: dict[Config, Error] = {}
        self._known = results.find(self._key(), self._level) if device else None

    def pick(self, use: Callable[[Candidate], object]) -> Candidate:
        """The best candidate that is known without timing any, of those that `use` accepts."""
        for config in islice(self._preferences(), _ATTEMPTS):
            try:
                use(candidate := Candidate.of(self._call, config, self._target))
            except Error as error:
                self._errors[config] = error
            else:
                self._report_errors()
                return candidate
        raise next(iter(self._errors.values()))

    def choose(self) -> tuple[Candidate, bool]:
        """The candidate to launch, and whether later calls should keep to it."""
        is_final = True
        if len(configs := self._to_time()) > 1:
            if Stream(self._call.stream).is_capturing():
                is_final = False
            elif winner := self._tune(configs):
                return winner, True
        return self.pick(lambda candidate: direct_plan(self._call, candidate)), is_final

    def _bucket(self) -> dict[str, int]:
        kernel = self._call.kernel
        parameters = kernel.signature.parameters
        names = {label for parameter in parameters for label in parameter.shape or ()}
        names |= {parameters[index].name for index in kernel.extent_scalars}
        sizes = self._call.sizes.items()
        return {name: 1 << max(size - 1, 0).bit_length() for name, size in sizes if name in names}

    def _key(self) -> str:
        assert self._device is not None
        kernel, card = self._call.kernel, (self._device.name, self._target.multiprocessors)
        facts = gather_facts(kernel.signature.parameters, self._call.arguments)
        pinned = as_options(self._choices.pinned)
        return store.digest(kernel.identity, card, self._bucket(), facts, pinned)

    def _preferences(self) -> Iterator[Config]:
        if self._known:
            # The model says again which axes fit their tile, since the sizes may have changed.
            try:
                yield ranked(self._call, Choices().updated(self._known.config), self._target)[0]
            except Error as error:
                warnings.warn(f"{self._name}: ignoring a tuning result: {error}", stacklevel=1)
        yield from (
            c for c in ranked(self._call, self._choices, self._target) if c not in self._errors
        )

    def _to_time(self) -> list[Config]:
        arrays = self._call.arrays.values()
        is_small = sum(array.size * array.dtype.itemsize for array in arrays) < QUICK_MIN_BYTES
        is_quick = self._level == "quick"
        if self._known or self._level == "off" or (is_quick and is_small):
            return []
        if self._call.kernel.prints or not any(a.size for a in self._call.written.values()):
            return []
        configs = ranked(self._call, self._choices, self._target)
        return configs[: QUICK_CANDIDATES if is_quick else None][: self._choices.max_candidates]

    def _tune(self, configs: Sequence[Config]) -> Candidate | None:
        assert self._device is not None
        with Progress(f"tuning {self._name}", 3 * len(configs)) as progress:
            candidates = self._compile(configs, progress)
            try:
                with _timing, Scratch(self._call) as scratch:
                    seconds = self._race(
                        candidates, Bench(self._call, self._device, scratch), progress
                    )
            except MemoryError:
                warnings.warn(
                    f"{self._name}: no memory for scratch copies, so no tuning", stacklevel=1
                )
                return None
        if not seconds:
            return None
        self._report_errors()
        for candidate, taken in seconds.items():
            self._trials[candidate.config] = {"microseconds": round(taken * 1e6, 2)}
        winner = min(seconds, key=seconds.__getitem__)
        trials = [{"config": as_options(config), **self._trials[config]} for config in configs]
        place = self._name, self._device.name, self._bucket(), self._level
        results.keep(results.Result(*place, as_options(winner.config), trials, self._key()))
        return winner

    def _compile(self, configs: Sequence[Config], progress: Progress) -> list[Candidate]:
        """Our passes take turns, while Triton compiles what they have finished."""
        jobs: dict[Candidate, Future[Any]] = {}
        pool = ThreadPoolExecutor(min(len(configs), 16))
        try:
            for config in configs:
                with self._trying(config), progress.step():
                    candidate = Candidate.of(self._call, config, self._target, len(configs))
                    run = contextvars.copy_context().run
                    jobs[candidate] = pool.submit(run, candidate.variant.binaries)
            for candidate, job in jobs.items():
                with self._trying(candidate.config), progress.step():
                    job.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return [candidate for candidate in jobs if candidate.config not in self._errors]

    def _race(
        self, candidates: Sequence[Candidate], bench: Bench, progress: Progress
    ) -> dict[Candidate, float]:
        """Time the largest group of candidates whose results agree. A tie goes to the model."""
        plans = {}
        groups: list[tuple[Sample, list[Candidate]]] = []
        for candidate in candidates:
            with self._trying(candidate.config), progress.step():
                plans[candidate] = direct_plan(self._call, candidate)
                sample = bench.sample(plans[candidate])
                if not (group := next((g for s, g in groups if agree(s, sample)), [])):
                    groups.append((sample, group))
                group.append(candidate)
        if not groups:
            return {}
        majority = max((group for _, group in groups), key=len)
        for candidate in candidates:
            if candidate not in majority:
                error = Error("its result disagrees with those of the other candidates")
                self._errors.setdefault(candidate.config, error)
        return dict(zip(majority, bench.time([plans[c] for c in majority]), strict=True))

    @contextmanager
    def _trying(self, config: Config) -> Iterator[None]:
        try:
            yield
        except Error as error:
            self._errors[config] = error

    def _report_errors(self) -> None:
        for config, error in self._errors.items():
            self._trials[config] = {"dropped": error.message}
            report = f"{self._name}: dropped {as_options(config)}: {error.message}"
            if isinstance(error, OutOfResources):
                _log.info(report)
            else:
                warnings.warn(report, stacklevel=1)
