"""Processes that call functions of ours, since Python runs only one thread at a time.

Those of `multiprocessing` would either be forks of a process that uses CUDA, or run the user's main
script again.
"""

import logging
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Self, TypeVar

from tilewright.core import locks
from tilewright.core.errors import Error

_Result = TypeVar("_Result")

_log = logging.getLogger("tilewright")


def import_path() -> str:
    """With this as its `PYTHONPATH`, a child finds the packages that we do."""
    return os.pathsep.join(os.path.abspath(entry) for entry in sys.path)  # noqa: PTH100


class _Worker:
    def __init__(self) -> None:
        # Not its standard output, to which any start-up hook of Python's might print.
        ours, theirs = os.pipe()
        self._answers = os.fdopen(ours, "rb")
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve({theirs})"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs],
                # NumPy would start a thread for each core.
                env=os.environ | {"PYTHONPATH": import_path(), "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is for the parent, which then ends them.
            )
        except OSError:
            self._answers.close()
            raise
        finally:
            os.close(theirs)

    def ask(self, request: bytes) -> tuple[Any, Exception | None]:
        assert self._process.stdin is not None
        try:
            self._process.stdin.write(request)
            self._process.stdin.flush()
            result, error = pickle.load(self._answers)
        except Exception:
            self.kill()  # What is left of this answer must not pass for the next.
            self._answers.close()
            raise
        return result, error

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self._answers.close()
        with suppress(BrokenPipeError), self._process:
            pass


class Workers:
    """They start at once, and end with the `with` block."""

    def __init__(self, count: int) -> None:
        self._processes: list[_Worker] = []
        self._idle = SimpleQueue[_Worker]()
        self._threads = ThreadPoolExecutor(max(count, 1))
        with suppress(OSError), locks.SPAWNING:  # Fewer will do, or none.
            for _ in range(count):
                self._processes.append(process := _Worker())
                self._idle.put(process)

    def __len__(self) -> int:
        return len(self._processes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            process.kill()
        self._threads.shutdown(cancel_futures=True)
        for process in self._processes:
            process.close()

    def start(self, call: Callable[[], _Result]) -> Callable[[], _Result]:
        """Gives a way to wait for its result. With no worker that can give it, we call it then.

        So `call` must have no effect. It is pickled, as is its result or its `Error`.
        """
        if not self._processes:
            return call
        future = self._threads.submit(self._ask, pickle.dumps(call))

        def wait() -> _Result:
            try:
                result: _Result = future.result()
            except Error:
                raise
            except Exception as error:
                _log.info("a worker process gave no result: %r", error)
            else:
                return result
            return call()

        return wait

    def _ask(self, request: bytes) -> Any:
        process = self._idle.get()
        try:
            result, error = process.ask(request)
        finally:
            self._idle.put(process)
        if error:
            raise error
        return result


def _serve(pipe: int) -> None:
    """Until its input ends, as it does with the parent."""
    answers = os.fdopen(pipe, "wb")
    while True:
        call = pickle.load(sys.stdin.buffer)
        try:
            answer = pickle.dumps((call(), None))
        except Exception as error:
            answer = pickle.dumps((None, error))
        answers.write(answer)
        answers.flush()
