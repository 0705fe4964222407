"""What a user sees of the runtime: errors and warnings at their own line, and a progress bar."""

import math
import os
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import ContextDecorator, contextmanager, suppress
from itertools import count
from types import FrameType
from typing import ClassVar, Self

from tilewright.core import locks
from tilewright.core.errors import Error, placed
from tilewright.core.places import span_at

_NOT_THE_USER = ("tilewright", "torch", "jax", "contextlib")


class for_the_user(ContextDecorator):  # noqa: N801 (it is used like a function)
    """Gives an `Error` the caller's line if it has no place, and drops our frames from it."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, Error):
            frame, _ = _user_frame()
            placed(error, [span_at(frame.f_code.co_filename, frame.f_code, frame.f_lasti)])
            if not os.environ.get("TILEWRIGHT_TRACEBACK"):
                error.__traceback__, error.__suppress_context__ = None, True


def warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=_user_frame()[1])


def _user_frame() -> tuple[FrameType, int]:
    """The innermost frame of the user's, and its level if that of our caller is 1."""
    frame = sys._getframe(1)
    for level in count(1):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in _NOT_THE_USER or frame.f_back is None:
            return frame, level
        frame = frame.f_back
    raise AssertionError


class Progress:
    """A line on standard error, if that is a terminal and the work takes long enough to notice.

    Pieces of work that overlap or follow each other share the line and its clock.
    """

    DELAY_SECONDS = 0.5
    _TICK_SECONDS, _PAUSE_SECONDS, _WIDTH = 0.2, 1, 24

    _lock = locks.plain()
    _running: ClassVar[list["Progress"]] = []
    _start = _end = -math.inf
    _is_shown = False

    def __init__(self, label: str, steps: int = 0) -> None:
        """With no `steps` it has no bar."""
        self._label = "".join(filter(str.isprintable, label))[:40]
        self._steps, self._done, self._finished = steps, 0, threading.Event()

    def __enter__(self) -> Self:
        if _has_terminal():
            with self._lock:
                if not self._running and time.monotonic() > Progress._end + self._PAUSE_SECONDS:
                    Progress._start = time.monotonic()
                self._running.append(self)
            self._draw()
            threading.Thread(target=self._tick, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        with self._lock:
            if self in self._running:
                self._running.remove(self)
                Progress._end = time.monotonic()
                if self._is_shown and not self._running:
                    self._show("")

    @contextmanager
    def step(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._done += 1
            self._draw()

    def _tick(self) -> None:
        while not self._finished.wait(self._TICK_SECONDS):
            self._draw()

    def _draw(self) -> None:
        with self._lock:
            seconds = time.monotonic() - self._start
            if self._running[:1] == [self] and seconds >= self.DELAY_SECONDS:
                bar = "#" * (self._WIDTH * self._done // max(self._steps, 1))
                shown = f" [{bar:{self._WIDTH}}]" if self._steps else ""
                self._show(f"{self._label}{shown} {seconds:.0f} s")

    @staticmethod
    def _show(line: str) -> None:
        Progress._is_shown = bool(line)
        with suppress(OSError, ValueError):  # The terminal may have gone.
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)


os.register_at_fork(after_in_child=Progress._running.clear)


def _has_terminal() -> bool:
    try:
        return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    except (AttributeError, ValueError):  # There is none, or it is closed.
        return False
