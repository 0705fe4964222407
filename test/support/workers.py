"""Running one function on many items, in processes that may crash or hang."""

import faulthandler
import multiprocessing
import sys
import time
from multiprocessing.connection import wait

_PROCESSES = multiprocessing.get_context("fork")


class Lost(Exception):  # noqa: N818
    """What stands for the result of a worker that gave none."""


class _Worker:
    def __init__(self, function, others):
        self.pipe, theirs = _PROCESSES.Pipe()
        pipes = [self.pipe, *others]
        self._process = _PROCESSES.Process(target=_serve, args=(function, theirs, pipes))
        self._process.start()
        theirs.close()

    def give(self, item):
        self.item, self.since = item, time.monotonic()
        self.pipe.send(item)

    def result(self):
        try:
            return self.pipe.recv()
        except EOFError:
            self._process.join()
            return Lost(f"the process ended with status {self._process.exitcode}")

    def stop(self):
        self._process.kill()
        self._process.join()
        self.pipe.close()


def _serve(function, pipe, parents_pipes):
    faulthandler.enable(sys.__stderr__)
    for other in parents_pipes:
        other.close()  # Else this process would outlive a parent that is killed.
    while True:
        pipe.send(function(pipe.recv()))


def results(function, items, jobs, deadline, patience, spoils=lambda result: False):
    """Pairs of an item and its result, as they come, until `deadline` on the monotonic clock.

    An item may take `patience` seconds. A worker is replaced after a result that `spoils` it.
    """
    pending, busy = list(items)[::-1], {}
    try:
        while (pending or busy) and time.monotonic() < deadline:
            while pending and len(busy) < jobs:
                worker = _Worker(function, list(busy))
                busy[worker.pipe] = worker
                worker.give(pending.pop())
            ready = wait(busy, 0.2)
            for pipe, worker in list(busy.items()):
                if pipe not in ready and time.monotonic() < worker.since + patience:
                    continue
                result = worker.result() if pipe in ready else Lost("no result in time")
                yield worker.item, result
                if pending and not isinstance(result, Lost) and not spoils(result):
                    worker.give(pending.pop())
                else:
                    busy.pop(pipe).stop()
    finally:
        for worker in busy.values():
            worker.stop()
