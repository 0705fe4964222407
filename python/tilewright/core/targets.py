"""The GPU architectures that we compile for."""

from dataclasses import dataclass

from tilewright.core.errors import Error

MAX_PROGRAMS = 2**31 - 1
"""In one launch."""

WARPS = (1, 2, 4, 8, 16, 32)
"""How many may run one program."""

DEFAULT_WARPS, DEFAULT_STAGES = 4, 3

VECTOR_BYTES = 16
"""The widest access, and the alignment that bulk copies need."""

MAX_BULK_RANK = 5


@dataclass(frozen=True)
class Target:
    capability: int
    shared_memory: int
    """The most bytes that one program may use."""
    multiprocessors: int
    """Of a typical card. It guides choices; a launch asks the device."""

    @property
    def name(self) -> str:
        return f"sm_{self.capability}"

    @property
    def has_bulk_copies(self) -> bool:
        return self.capability >= 90


TARGETS = {
    target.name: target
    for target in (
        Target(80, shared_memory=163 * 1024, multiprocessors=108),
        Target(86, shared_memory=99 * 1024, multiprocessors=84),
        Target(89, shared_memory=99 * 1024, multiprocessors=128),
        Target(90, shared_memory=227 * 1024, multiprocessors=132),
        Target(100, shared_memory=227 * 1024, multiprocessors=148),
    )
}
DEFAULT_TARGET = "sm_90"


def as_target(name: object) -> Target:
    if not isinstance(name, str) or name not in TARGETS:
        raise Error(f"unknown target {name!r}", remedy=f"use one of {', '.join(TARGETS)}")
    return TARGETS[name]
