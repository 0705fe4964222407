"""The package's locks. A forked child lacks its parent's threads, so it must find none held."""

import os
import sys
import threading
from functools import cached_property
from typing import Any
from weakref import WeakSet

MLIR = threading.RLock()
"""Held by whoever touches IR. A fork waits for it, since a child could not mend a context."""

SPAWNING = threading.Lock()
"""Held while a process starts. A fork waits for it, or the child would keep its pipes open."""

_others: WeakSet[Any] = WeakSet()


def plain() -> threading.Lock:
    """A lock around work that a forked child can simply do again."""
    _others.add(lock := threading.Lock())
    return lock


def reentrant() -> "threading.RLock":
    """As `plain`, and its holder may take it again."""
    _others.add(lock := threading.RLock())
    return lock


def _of_cached_properties() -> list[Any]:
    """In Python 3.11, each `cached_property` computes under a lock that all instances share."""
    if sys.version_info >= (3, 12):
        return []
    modules = [m for name, m in sys.modules.items() if name.partition(".")[0] == "tilewright"]
    classes = {v for module in modules for v in vars(module).values() if isinstance(v, type)}
    members = [member for kind in classes for member in vars(kind).values()]
    return [vars(member)["lock"] for member in members if isinstance(member, cached_property)]


def _free_abandoned() -> None:
    for lock in (*_others, *_of_cached_properties()):
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()


os.register_at_fork(after_in_child=_free_abandoned)
for _lock in (SPAWNING, MLIR):  # A fork takes them from last to first, as a compilation does.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
