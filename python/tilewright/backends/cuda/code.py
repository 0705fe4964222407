"""A kernel for a GPU: a host program, and the device functions that it launches."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from tilewright.backends.cuda import triton
from tilewright.backends.cuda.triton import Binary, DeviceSource
from tilewright.backends.interpreter import Program
from tilewright.compiler.backend import Code, SlowCode
from tilewright.compiler.launches import Allocation, Launch
from tilewright.core.targets import Target


class CudaCode(SlowCode):
    def __init__(self, host: str, sources: Sequence[DeviceSource], target: Target) -> None:
        self.host, self.program = host, Program.parse(host)
        self.binaries: dict[str, Binary] = {}
        """By name. It is `build` that makes them."""
        self._sources, self._target = sources, target

    def __reduce__(self) -> tuple[Any, ...]:
        """Before it is built."""
        return type(self), (self.host, self._sources, self._target)

    @classmethod
    def of(cls, code: Code) -> Self:
        assert isinstance(code, cls)
        return code

    @property
    def spills(self) -> int:
        return max((binary.spills for binary in self.binaries.values()), default=0)

    def plan(self, arguments: Sequence[Any], target: Target) -> list[Allocation | Launch]:
        return self.program.launches(arguments, target.multiprocessors)

    def build(self) -> None:
        self.binaries = {s.name: triton.compile_device(s, self._target) for s in self._sources}
        self._sources = ()

    def to_entry(self) -> tuple[dict[str, Any], list[bytes]]:
        binaries = self.binaries.values()
        fields = {"host": self.host, "binaries": [binary.to_json() for binary in binaries]}
        return fields, [binary.cubin for binary in binaries]

    @classmethod
    def from_entry(cls, fields: Mapping[str, Any], cubins: Sequence[bytes], target: Target) -> Self:
        code, binaries = cls(fields["host"], (), target), fields["binaries"]
        code.binaries = {b.name: b for b in map(Binary.from_json, binaries, cubins)}
        return code
