"""Explicit loads, stores and atomics. Each takes a view, or a view indexed by tiles."""

from typing import Protocol

import tilewright.builder as build
from tilewright.builder import Place, Value
from tilewright.builder.values import ValueLike
from tilewright.language._methods import method


def load(
    view: Place,
    mask: ValueLike | None = None,
    other: ValueLike | None = None,
    *,
    cache_modifier: str | None = None,
    eviction_policy: str | None = None,
    volatile: bool = False,
) -> Value:
    """Read a tile. Elements where `mask` is false touch no memory, and are data that holds `other`.

    It takes one of `cache_modifier` (".ca", ".cg", ".cv"), `eviction_policy` ("evict_first",
    "evict_last") and `volatile`.
    """
    return build.load(
        view,
        mask,
        other,
        cache_modifier=cache_modifier,
        eviction_policy=eviction_policy,
        volatile=volatile,
    )


def store(
    view: Place,
    value: ValueLike,
    mask: ValueLike | None = None,
    *,
    cache_modifier: str | None = None,
    eviction_policy: str | None = None,
) -> None:
    """Write `value`, cast and broadcast to fit, except where `mask` is false.

    It takes one of `cache_modifier` (".wb", ".cg", ".cs", ".wt") and `eviction_policy`.
    """
    build.store(view, value, mask, cache_modifier=cache_modifier, eviction_policy=eviction_policy)


class Atomic(Protocol):
    def __call__(
        self,
        view: Place,
        val: ValueLike,
        mask: ValueLike | None = None,
        sem: str | None = None,
        scope: str | None = None,
    ) -> Value: ...


def _atomic(kind: str) -> Atomic:
    def atomic(
        view: Place,
        val: ValueLike,
        mask: ValueLike | None = None,
        sem: str | None = None,
        scope: str | None = None,
    ) -> Value:
        """Combine `val` into memory atomically, and give what was there before.

        `sem` is "relaxed", "acquire", "release" or "acq_rel" (the default). `scope` is "cta",
        "gpu" (the default) or "sys".
        """
        return build.atomic(kind, view, val, mask, ordering=sem, scope=scope)

    atomic.__name__ = atomic.__qualname__ = f"atomic_{kind}"
    return method(atomic)


atomic_add = _atomic("add")
atomic_max = _atomic("max")
atomic_min = _atomic("min")
atomic_and = _atomic("and")
atomic_or = _atomic("or")
atomic_xor = _atomic("xor")
atomic_xchg = _atomic("xchg")


@method
def atomic_cas(
    view: Place,
    cmp: ValueLike,
    val: ValueLike,
    sem: str | None = None,
    scope: str | None = None,
    *,
    mask: ValueLike | None = None,
) -> Value:
    """Write `val` where memory has the bits of `cmp`, and give what was there before."""
    return build.atomic("cas", view, val, mask, compare=cmp, ordering=sem, scope=scope)


def debug_barrier() -> None:
    """Wait until all the threads of this program have finished their earlier accesses."""
    build.barrier()
