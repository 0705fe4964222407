from typing import Any, TypeVar

class Plan:
    """Prepared launches. `plans.py` gives the fields."""

    def __new__(cls, *fields: object) -> Plan: ...
    def __call__(self, *slots: object) -> Any:
        """Launch without looking at the guards."""

class Launcher:
    """A call runs the plan under its key for one of the masks, or else goes to `_miss`."""

    _masks: tuple[int, ...]
    _plans: dict[bytes, Plan]

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def _miss(self, /, *args: Any, **kwargs: Any) -> Any: ...

def set_up(array: type, integer: type, floating: type, missing: object, /) -> None: ...

_Class = TypeVar("_Class", bound=type[Launcher])

def call_natively(subclass: _Class, /) -> _Class:
    """Make calls to the instances of `subclass` skip its `__call__`."""

def run_steps(steps: tuple[Any, ...], slots: list[Any], /) -> None:
    """Each is a `runtime.steps.Step`."""

def layouts(values: list[Any], /) -> bytes | None:
    """A key for the shapes and strides of arrays and the values of numbers, if all are such."""

def key(mask: int, /, *args: object, **kwargs: object) -> bytes:
    """The key of a call. The scalars whose slots are set in `mask` give only their type."""

def describe(
    array: object, /
) -> tuple[int, int, int, int, int, int, bytes | None, bytes | None] | None:
    """Read a DLPack capsule, or an array that has DLPack's C exchange API.

    Gives the address, device type, device, dtype, read-only flag, stream, shape and strides.
    """

def offer_to_xla(key: int, plan: Plan, windows: bytes, buffers: int, /) -> int:
    """Let XLA's calls with this key launch `plan`. Gives the bytes of scratch that it needs."""

def handler_for_xla(has_stream: bool, context_of_stream: int | None, /) -> object:
    """A capsule for `jax.ffi.register_ffi_target`."""
