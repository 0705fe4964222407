"""Where in the user's code something happens, when Python itself runs that code."""

import contextlib
import linecache
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, wraps
from itertools import islice
from pathlib import Path
from types import CodeType, FrameType, TracebackType
from typing import ParamSpec, TypeVar

from tilewright.core.errors import Error, Span, placed

_OUR_FILES = (f"{Path(__file__).parents[1]}/", contextlib.__file__)
_P = ParamSpec("_P")
_R = TypeVar("_R")


def is_ours(file: str) -> bool:
    return file.startswith(_OUR_FILES)


def users_frame() -> FrameType | None:
    """The innermost frame that is not ours."""
    return next((f for f in _frames() if not is_ours(f.f_code.co_filename)), None)


def of_stack(outermost: FrameType | None = None) -> tuple[Span, ...]:
    """The user's place, and the calls that led there from `outermost`, if that is given."""
    outermost = outermost or users_frame()
    places = []
    for frame in _frames():
        places.append((frame.f_code, frame.f_lasti))
        if frame is outermost:
            break
    return _spans(places)


def located(method: Callable[_P, _R]) -> Callable[_P, _R]:
    """Gives an `Error` of `method` the user's line, and drops our frames from it."""

    @wraps(method)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        try:
            return method(*args, **kwargs)
        except Error as error:
            raise placed(error, of_stack()).with_traceback(None) from None

    return call


def of_traceback(traceback: TracebackType | None) -> tuple[Span, ...]:
    places = []
    while traceback is not None:
        places.append((traceback.tb_frame.f_code, traceback.tb_lasti))
        traceback = traceback.tb_next
    return _spans(reversed(places))


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def _spans(places: Iterable[tuple[CodeType, int]]) -> tuple[Span, ...]:
    return tuple(
        span_at(code.co_filename, code, offset)
        for code, offset in places
        if not code.co_filename.startswith(_OUR_FILES)
    )


@lru_cache(maxsize=4096)
def span_at(file: str, code: CodeType, offset: int) -> Span:
    """The place of one instruction. Equal code objects may come from different files."""
    line, end_line, start, end = next(islice(code.co_positions(), offset // 2, None))
    if line is None or start is None or end is None:
        return Span(file, line or code.co_firstlineno)
    text = linecache.getline(file, line).encode()

    def column(bytes_before: int) -> int:
        skipped = text[:bytes_before]
        return bytes_before - len(skipped) + len(skipped.decode(errors="ignore")) + 1

    return Span(file, line, column(start), column(end) if end_line == line else None)
