"""Choosing a config: a known result, the cost model's pick, or the fastest of its candidates."""

import contextvars
import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

from tilewright.cache import store
from tilewright.compiler.backend import NotApplicable, OutOfResources, OutOfTime
from tilewright.compiler.compiler import Compiler
from tilewright.compiler.invocations import Invocation
from tilewright.compiler.variants import Candidate, Variant
from tilewright.core.errors import Error
from tilewright.core.reporting import Progress, warn
from tilewright.core.targets import H100
from tilewright.core.workers import Workers
from tilewright.ir.tile import Config
from tilewright.passes.remarks import Remark
from tilewright.tuning import picks, records
from tilewright.tuning.choices import Choices, as_options
from tilewright.tuning.keys import tuning_key
from tilewright.tuning.ranking import ranked, ranking, strides_of
from tilewright.tuning.timing import Bench, Sample, Timer, agree

QUICK_CANDIDATES = 6
QUICK_MIN_BYTES = 256 * 1024
"""With arrays smaller than this in all, a launch takes about as long whatever its config."""

NEAR = 1.04
"""Where nothing is timed, a config this much slower than the best is not worth compiling anew."""

_ATTEMPTS = 6
"""How many of the model's picks may fail before the first one's error stands."""
_MAX_THREADS = 16

_log = logging.getLogger("tilewright")


@dataclass(eq=False)
class _Trial:
    """A config, and how far it has come."""

    config: Config
    candidate: Any = None
    seconds: float | None = None
    error: Error | None = None
    is_known: bool = False
    """Whether it comes from a tuning result."""

    @contextmanager
    def attempt(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            self.error = error

    def to_json(self) -> dict[str, Any]:
        entry: dict[str, Any] = {"config": as_options(self.config)}
        if self.error:
            return entry | {"dropped": self.error.message}
        return entry | {"microseconds": round((self.seconds or 0) * 1e6, 2)}


class Tuner:
    """Chooses for one call. With no timer it can only follow the model."""

    def __init__(
        self, call: Invocation, choices: Choices, compiler: Compiler, timer: Timer | None = None
    ) -> None:
        self._call, self._choices, self._compiler, self.timer = call, choices, compiler, timer
        self._name, self._level = call.kernel.signature.name, choices.level
        self._target, self._toolchain = (
            compiler.backend.target,
            compiler.backend.fingerprint() or "",
        )
        self._known = records.find(self._key, self._level, self._toolchain) if timer else None
        self._known_fails = False
        self._ranked: Callable[[], list[Config]] = partial(ranked, call, choices, self._target)
        fixed = call.kernel.fixed
        self._applies = {_schedule_of(fixed.config if fixed else choices.pinned): True}
        """For each schedule that has been tried. One that is asked for stays, to fail aloud."""
        if timer and not self._known:
            records.report_if_outdated(self._name, timer.name, call.bucket)

    def pick(self, use: Callable[[Candidate], object]) -> Candidate:
        """The best candidate that is known without timing any, of those that `use` accepts."""
        if candidate := self._recall(use):
            return candidate
        failed: list[_Trial] = []
        for trial in (trials := islice(self._preferences(), _ATTEMPTS)):
            if not trial.error:
                with trial.attempt():
                    use(candidate := self._candidate(trial.config))
                    self._report(failed)
                    return candidate if trial.is_known else self._unspilled(candidate, trials, use)
            if isinstance(trial.error, OutOfTime):
                raise trial.error
            failed.append(trial)
        raise next(trial.error for trial in failed if trial.error and not trial.is_known)

    def _unspilled(
        self, first: Candidate, others: Iterator[_Trial], use: Callable[[Candidate], object]
    ) -> Candidate:
        """The model knows an H100's registers. For other GPUs, it is `ptxas` that knows."""
        if self._target.hardware is not H100 and first.variant.compilation.code.spills:
            for trial in others:
                with trial.attempt():
                    use(candidate := self._candidate(trial.config))
                    if not candidate.variant.compilation.code.spills:
                        return candidate
        return first

    def choose(self) -> tuple[Candidate, bool]:
        """The candidate to launch, and whether later calls should keep to it."""

        def use(candidate: Candidate) -> None:
            candidate.load(self._call)

        if candidate := self._recall(use):
            return candidate, True
        if len(trials := self._to_time()) < 2:
            candidate = self.pick(use)
        elif not self.timer or self.timer.is_busy(self._call):
            return self.pick(use), False
        elif not (candidate := self._tune_in_turn(trials, use)):
            return self.pick(use), True
        if not self._known_fails:  # Or else the next process would not be told.
            config = candidate.variant.specialization.config
            picks.remember(self._call.kernel, self._pick_key(), config)
        return candidate, True

    @property
    def has_dots(self) -> bool:
        return '"tile.dot"' in self._call.kernel.text

    def would_time(self) -> bool:
        """Whether `choose` would run candidates."""
        return not self._recalled() and len(self._to_time()) > 1

    def settle(self) -> None:
        """Compile the pick. If `choose` has nothing to time, it need not look for that again."""
        config = self.pick(Candidate.compile).variant.specialization.config
        if self.timer and not (self._recalled() or self._known or self.would_time()):
            picks.remember(self._call.kernel, self._pick_key(), config)

    def first_config(self) -> Config:
        return next(self._applicable()).config

    def start_ranking(self, workers: Workers) -> None:
        if not (self._known or self._recalled()):
            self._ranked = workers.start(ranking(self._call, self._choices, self._target))

    def start_lowering(self, workers: Workers) -> None:
        """Have them lower what `foresee` will give, if every schedule applies."""
        if not (self._known or self._recalled()):
            for trial in self._to_time(lambda _: iter(self._trials)) or self._trials[:1]:
                specialization = self._call.specialization(trial.config, self._target)
                Variant.start(self._compiler, self._call.kernel, specialization, workers)

    def foresee(self, workers: int) -> Iterator[Candidate]:
        """The candidates that `choose` will want, after our passes, for a head start on them."""
        recalled = self._recalled()
        trials = (
            [_Trial(recalled)] if recalled else self._to_time() or islice(self._preferences(), 1)
        )
        for trial in trials:
            with trial.attempt():
                if not trial.error:
                    yield self._candidate(trial.config, workers)

    def _candidate(self, config: Config, builds: int = 1) -> Candidate:
        return Candidate.of(self._compiler, self._call, config, builds)

    def _recalled(self) -> Config | None:
        if self._choices.suggested or not self.timer:
            return self._choices.suggested
        return picks.recall(self._call.kernel, self._pick_key())

    def _recall(self, use: Callable[[Candidate], object]) -> Candidate | None:
        if config := self._recalled():
            # It was chosen for other sizes of the bucket, and an axis may have outgrown its tile.
            with suppress(Error):
                use(candidate := self._candidate(config))
                return candidate
        return None

    def _pick_key(self) -> str:
        """With tuning off, a config follows from the call alone, and not from those before it."""
        sizes = [self._call.sizes[name] for name in self._call.bucket]
        exact = sizes, [array.strides for array in self._call.arrays.values()]
        basis = self._known.config if self._known else exact if self._level == "off" else None
        effort = self._level, self._is_small, self._choices.max_candidates
        return store.digest(self._key, effort, basis, self._toolchain)

    @cached_property
    def _trials(self) -> list[_Trial]:
        configs = self._ranked()
        if self._choices.max_candidates == 1 and self._level == "quick" and self.timer:
            configs = [*dict.fromkeys([*self._compiled_near(configs[0]), *configs])]
        return [_Trial(config) for config in configs]

    def _compiled_near(self, best: Config) -> list[Config]:
        """A config that other sizes have had compiled, if it is about as good for these."""
        call, target = self._call, self._target
        known = *call.kernel.variants, *call.kernel.started
        built = [own for key, own in known if key == self._compiler.key]
        if call.kernel.fixed or not built or call.specialization(best, target) in built:
            return []
        profile, strides = call.kernel.profile, strides_of(call)
        estimate = partial(profile.estimate, call.sizes, target, strides=strides)
        costs = {}
        for own in built:
            with suppress(Error):
                config, cycles = estimate(own.config.for_any_sizes())
                if call.specialization(config, target) == own:
                    costs[config] = cycles
        most = estimate(best.for_any_sizes())[1] * NEAR + target.hardware.launch / 4 if costs else 0
        return sorted((config for config in costs if costs[config] <= most), key=costs.__getitem__)[
            :1
        ]

    @cached_property
    def _key(self) -> str:
        assert self.timer is not None
        return tuning_key(self._call, self._choices, self.timer.name, self._target.multiprocessors)

    def _preferences(self) -> Iterator[_Trial]:
        """The caller asks for the next only once the last has failed."""
        if self._known:
            with (known := _Trial(Config(), is_known=True)).attempt():
                # The model says again which axes fit their tile, since the sizes may have changed.
                pinned = Choices().updated(self._known.config)
                known.config = ranked(self._call, pinned, self._target)[0]
            yield known
            self._known_fails = True
        yield from self._applicable()

    def _applicable(self, builds: int = 1) -> Iterator[_Trial]:
        """The model's trials. Only our passes can tell whether a schedule of ours applies."""
        for trial in self._trials:
            if (schedule := _schedule_of(trial.config)) not in self._applies:
                with trial.attempt():
                    self._candidate(trial.config, builds)
                if not isinstance(trial.error, OutOfResources):
                    self._applies[schedule] = not isinstance(trial.error, NotApplicable)
            if self._applies.get(schedule, True):
                yield trial

    def why_unspecialized(self) -> Remark | None:
        """For a kernel that was given one of Triton's schedules."""
        if self._call.kernel.fixed or not self._call.kernel.profile.has_dots:
            return None
        origin, pinned = "tile-specialize-warps", self._choices.pinned
        if not pinned.allows_specialization:
            return Remark(origin, f"{NotApplicable.PREFIX}the config rules it out", ())
        asking = replace(self._choices, pinned=replace(pinned, warp_specialize=True))
        try:
            self._candidate(ranked(self._call, asking, self._target)[0])
        except (NotApplicable, OutOfResources) as error:
            reason = error.message.removeprefix(NotApplicable.PREFIX)
            return Remark(origin, NotApplicable.PREFIX + reason, error.spans)
        return Remark(origin, f"{NotApplicable.PREFIX}Triton's schedule ranks higher", ())

    @property
    def _is_small(self) -> bool:
        arrays = self._call.arrays.values()
        return sum(array.size * array.dtype.itemsize for array in arrays) < QUICK_MIN_BYTES

    def _to_time(self, usable: Callable[[int], Iterator[_Trial]] | None = None) -> list[_Trial]:
        is_quick = self._level == "quick"
        if self._known or self._level == "off" or (is_quick and self._is_small):
            return []
        if self._call.kernel.prints or not any(a.size for a in self._call.written.values()):
            return []
        count = len(self._trials[: QUICK_CANDIDATES if is_quick else None])
        limit, trials = self._choices.max_candidates, (usable or self._applicable)(count)
        first = list(islice(trials, min(count, limit or count)))
        # The model compares the two schedules less well than the configs of either.
        missing = 2 * count // 3 - sum(not trial.config.warp_specialize for trial in first)
        missing = min(missing, limit - len(first)) if limit else missing
        others = (trial for trial in islice(trials, count) if not trial.config.warp_specialize)
        return [*first, *islice(others, max(missing, 0))]

    def _tune_in_turn(
        self, trials: Sequence[_Trial], use: Callable[[Candidate], object]
    ) -> Candidate | None:
        """Of the processes that share a cache, such as the ranks of a job, only the first tunes."""
        assert self.timer is not None
        # Timing waits for the stream, and a collective there for ranks that may wait for this one.
        self.timer.drain(self._call)
        progress = Progress(f"tuning {self._name}", 3 * len(trials))
        with progress, store.turn("tuning", self._key, self._toolchain):
            self._known = records.find(self._key, self._level, self._toolchain)
            return self.pick(use) if self._known else self._tune(trials, progress)

    def _tune(self, trials: Sequence[_Trial], progress: Progress) -> Candidate | None:
        assert self.timer is not None
        self._compile(trials, progress)
        try:
            with self.timer.bench(self._call) as bench:
                self._race(trials, bench, progress)
        except MemoryError:
            warn(f"{self._name}: there is no memory for scratch copies, so it is not tuned")
            return None
        if not (timed := _alive(trials)):
            return None
        self._report(trials)
        winner = min(timed, key=lambda trial: trial.seconds or 0)
        setting = self._name, self.timer.name, self._call.bucket, self._level
        outcome = as_options(winner.config), [trial.to_json() for trial in trials]
        self._known = records.Result(*setting, *outcome, self._key)
        records.keep(self._known, self._toolchain)
        candidate: Candidate = winner.candidate
        return candidate

    def _compile(self, trials: Sequence[_Trial], progress: Progress) -> None:
        """Our passes take turns, while Triton compiles what they have finished."""
        jobs, pool = {}, ThreadPoolExecutor(min(len(trials), _MAX_THREADS))
        try:
            for trial in _alive(trials):
                with trial.attempt(), progress.step():
                    trial.candidate = self._candidate(trial.config, builds=len(trials))
                    run = contextvars.copy_context().run
                    jobs[trial] = pool.submit(run, trial.candidate.compile)
            for trial, job in jobs.items():
                with trial.attempt(), progress.step():
                    job.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _race(self, trials: Sequence[_Trial], bench: Bench, progress: Progress) -> None:
        """Time the largest group of candidates whose results agree. A tie goes to the model."""
        plans = {}
        groups: list[tuple[Sample, list[_Trial]]] = []
        for trial in _alive(trials):
            with trial.attempt(), progress.step():
                plans[trial] = trial.candidate.load(self._call)
                sample = bench.sample(plans[trial])
                if not (group := next((g for s, g in groups if agree(s, sample)), [])):
                    groups.append((sample, group))
                group.append(trial)
        if not groups:
            return
        majority = max((group for _, group in groups), key=len)
        for trial in _alive(trials):
            if trial not in majority:
                trial.error = Error("its result disagrees with those of the other candidates")
        for trial, taken in zip(majority, bench.time([plans[t] for t in majority]), strict=True):
            trial.seconds = taken

    def _report(self, trials: Sequence[_Trial]) -> None:
        """A candidate that does not fit the GPU or its schedule is routine. Others are not."""
        for trial in trials:
            if trial.error and trial.is_known:
                warn(f"{self._name}: its tuning result no longer applies: {trial.error.message}")
            elif trial.error:
                report = f"{self._name}: dropped {as_options(trial.config)}: {trial.error.message}"
                is_routine = isinstance(trial.error, OutOfResources | NotApplicable)
                (_log.info if is_routine else warn)(report)


def _schedule_of(config: Config) -> tuple[bool, bool]:
    return config.needs_specialization, bool(config.stream_k)


def _alive(trials: Sequence[_Trial]) -> list[_Trial]:
    return [trial for trial in trials if not trial.error]
