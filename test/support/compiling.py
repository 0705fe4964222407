"""Compiling to a cubin the kernels that a test interprets."""

import contextlib
import zlib

import pytest

from tilewright.compiler.variants import Candidate
from tilewright.core.errors import Error
from tilewright.runtime.kernel import Kernel
from tilewright.runtime.tuners import tuner_for

MOST_KERNELS = 3
"""Of one test in a share. A property test interprets hundreds."""


def is_in_share(name, share, seed):
    """Whether the test `name` is among the part `share` of all tests that `seed` picks."""
    return zlib.crc32(f"{seed} {name}".encode()) < share * 2**32


@contextlib.contextmanager
def compiling_afterwards(most=None):
    """Afterwards, so that a test of caches or of compile counts sees none of it."""
    calls, interpret = {}, Kernel._interpret

    def remember(kernel, call):
        interpret(kernel, call)
        calls.setdefault((kernel, call.kernel.digest), call)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Kernel, "_interpret", remember)
        yield
    for (kernel, _), call in list(calls.items())[:most]:
        try:
            tuner_for(call, kernel._choices).pick(Candidate.compile)
        except Error as error:
            # A GPU has limits that the interpreter lacks. Only a clear refusal will do.
            if not (error.spans and error.remedy) or "report" in error.remedy:
                raise
