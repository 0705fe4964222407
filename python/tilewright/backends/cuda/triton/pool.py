"""Worker processes: at most one for each core, started on demand and used again."""

import atexit
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tilewright.backends.cuda.triton.toolchain import toolchain_fingerprint, worker_environment
from tilewright.core import locks
from tilewright.core.errors import Error
from tilewright.core.workers import import_path

MAX_WORKERS = min(len(os.sched_getaffinity(0)), 16)
MAX_REQUESTS = 100
"""After this many, a worker is replaced. Triton keeps a little memory from each."""

_TIMING_VARIABLES = {"MLIR_ENABLE_TIMING": "1", "LLVM_ENABLE_TIMING": "1"}


@dataclass
class Outcome:
    """What a worker made of one request."""

    accepted: bool = False
    stages: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The answer for each stage that finished. It has what the stage printed as its "log"."""
    log: str = ""
    """What was printed after the last of them."""
    failure: str | None = None
    """The exception that stopped the next stage."""
    status: int | None = None
    """The exit status of the worker, if it ended. It is negative for a signal."""


class _Worker:
    def __init__(self, variables: dict[str, str] | None = None) -> None:
        own = {"PYTHONPATH": import_path(), "TRITON_BACKENDS_IN_TREE": "1"}
        environment = worker_environment() | own
        self.requests, self.toolchain = 0, toolchain_fingerprint()
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        with locks.SPAWNING:
            self._process = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("worker.py")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=environment | (variables or {}),
                start_new_session=True,  # Ctrl-C is for the parent, which then stops the worker.
            )

    def run(self, request: dict[str, Any]) -> Outcome:
        requests, answers = self._process.stdin, self._process.stdout
        assert requests is not None
        assert answers is not None
        outcome, start = Outcome(), 0
        self.requests += 1
        with suppress(BrokenPipeError):
            requests.write(json.dumps(request).encode() + b"\n")
            requests.flush()
        while (line := answers.readline()).endswith(b"\n"):
            answer, outcome.accepted = json.loads(line), True
            if "stage" in answer:
                answer["log"], start = self._printed(start, answer["printed"]), answer["printed"]
                outcome.stages[answer["stage"]] = answer
            elif "done" in answer:
                outcome.failure = answer["failure"]
                break
        else:
            outcome.status = self._kill()
        outcome.log = self._printed(start, os.fstat(self._log.fileno()).st_size)
        self._log.truncate(0)
        return outcome

    def _printed(self, start: int, end: int) -> str:
        return os.pread(self._log.fileno(), end - start, start).decode(errors="replace")

    def _kill(self) -> int:
        """End the worker, and the `ptxas` that it may have started. Give its exit status."""
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        return self._process.wait()

    def stop(self) -> None:
        self._kill()
        with suppress(BrokenPipeError), self._log, self._process:
            pass


class _Pool:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._slots = threading.Semaphore(MAX_WORKERS)
        self._idle: list[_Worker] = []
        self._busy = 0

    def prestart(self, workers: int) -> None:
        with self._lock:
            self._stop_outdated()
            while len(self._idle) + self._busy < min(workers, MAX_WORKERS):
                self._idle.insert(0, _Worker())

    def run(self, request: dict[str, Any], *, timed: bool) -> Outcome:
        with self._slots:
            while True:
                with self._lock:
                    self._stop_outdated()
                    # LLVM's timers stay on for good, so a timed worker is used once.
                    is_new = timed or not self._idle
                    variables = _TIMING_VARIABLES if timed else None
                    worker = _Worker(variables) if is_new else self._idle.pop()
                    self._busy += 1
                outcome = self._run_on(worker, request, keep=not timed)
                # One that was idle for long has ended by itself.
                if outcome.accepted or is_new:
                    return outcome

    def _stop_outdated(self) -> None:
        """A worker keeps the tools that it started with, and a cache key names today's."""
        toolchain = toolchain_fingerprint()
        for worker in [worker for worker in self._idle if worker.toolchain != toolchain]:
            self._idle.remove(worker)
            worker.stop()

    def _run_on(self, worker: _Worker, request: dict[str, Any], *, keep: bool) -> Outcome:
        is_sound = False
        try:
            outcome = worker.run(request)
            is_sound = outcome.status is None
            return outcome
        finally:
            with self._lock:
                self._busy -= 1
                if keep and is_sound and worker.requests < MAX_REQUESTS:
                    self._idle.append(worker)
                else:
                    worker.stop()

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().stop()


_pools: dict[int, _Pool] = {}
"""By process: a forked child must not talk to its parent's workers."""


def _pool() -> _Pool:
    return _pools.setdefault(os.getpid(), _Pool())


def prestart(workers: int) -> None:
    """Start workers now, so that they load Triton while our own passes run."""
    with suppress(OSError):  # The compilation will meet it again, and report it.
        _pool().prestart(workers)


def run_in_worker(request: dict[str, Any], *, timed: bool) -> Outcome:
    try:
        # Triton leaves its files behind when `ptxas` fails, and so does a worker that crashes.
        # A child forked meanwhile would delete a `TemporaryDirectory` when it exits.
        folder = tempfile.mkdtemp(prefix="tilewright-")
        try:
            return _pool().run(request | {"folder": folder}, timed=timed)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        raise Error(f"cannot run Triton's back end: {error}") from None


atexit.register(lambda: _pool().close())
