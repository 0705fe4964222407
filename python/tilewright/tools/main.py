"""The entry point, which turns a crash in native code into a message."""

import gc
import os
import signal
import sys

from tilewright.tools.tool import run

_CRASHES = {signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV}


def main() -> int:
    """Do the work in a child process, since MLIR and Triton abort on some input that verifies."""
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    gc.freeze()  # Otherwise both processes walk, and so copy, all that was imported.
    child = os.fork()
    if child == 0:
        return run(sys.argv[1:])
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _frame: os.kill(child, received))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if -status in _CRASHES:
        print(
            f"tile-opt: error: MLIR or Triton crashed on this input ({signal.strsignal(-status)})\n"
            "help: --mlir-print-ir-before-all shows how far it got",
            file=sys.stderr,
        )
        return 1
    return status if status >= 0 else 128 - status
