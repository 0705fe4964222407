"""What a user sees of the runtime: errors and warnings at their own line, and a progress bar."""

import os
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import ContextDecorator, contextmanager
from itertools import count
from types import FrameType
from typing import Self

from tilewright.core.errors import Error, placed
from tilewright.core.places import span_at

_NOT_THE_USER = ("tilewright", "torch", "contextlib")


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
    """A bar on standard error, if that is a terminal and the work takes long enough to notice."""

    DELAY_SECONDS = 0.5
    _WIDTH = 24

    def __init__(self, label: str, steps: int) -> None:
        self._label = "".join(filter(str.isprintable, label))[:40]
        self._steps, self._done, self._is_shown = steps, 0, False
        self._start = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_shown:
            self._draw("")

    @contextmanager
    def step(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._done += 1
            seconds = time.monotonic() - self._start
            if seconds >= self.DELAY_SECONDS and sys.stderr is not None and sys.stderr.isatty():
                bar = "#" * (self._WIDTH * self._done // self._steps)
                self._draw(f"{self._label} [{bar:{self._WIDTH}}] {seconds:.0f} s")

    def _draw(self, line: str) -> None:
        self._is_shown = True
        print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
