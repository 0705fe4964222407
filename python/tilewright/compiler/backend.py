"""What the compiler asks of a back end."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

from tilewright.compiler.invocations import Invocation
from tilewright.compiler.launches import Allocation, Launch
from tilewright.compiler.pipeline import Step
from tilewright.core.errors import Error
from tilewright.core.mlir import ir
from tilewright.core.targets import Target

Run: TypeAlias = Callable[..., object]
"""Runs a kernel once, on arguments like those of the invocation that it was loaded for."""


class OutOfResources(Error):  # noqa: N818
    """A kernel needs more of something than the target has. Smaller tiles may fit."""


class NotApplicable(Error):  # noqa: N818
    """The config asks for a schedule that this kernel cannot have."""

    PREFIX = "no warp specialisation: "


class OutOfTime(Error):  # noqa: N818
    """A compilation was stopped. Trying other configs could take as long again for each."""


class Code(ABC):
    """What a back end emits. It holds no MLIR object, so any thread may use it."""

    @property
    def spills(self) -> int:
        """Bytes that a thread stores to memory for want of registers, as far as is known yet."""
        return 0

    @abstractmethod
    def plan(self, arguments: Sequence[Any], target: Target) -> list[Allocation | Launch]:
        """Run the host's part alone, and give what it asks of the device.

        It touches no element, and raises `GuardFailed` if the code assumes too much of them.
        """


class SlowCode(Code):
    """Code that takes long to finish, and so is finished on demand and kept on disk."""

    @abstractmethod
    def build(self) -> None:
        """Do the slow part. Several threads may each build some code at once."""

    @abstractmethod
    def to_entry(self) -> tuple[dict[str, Any], list[bytes]]:
        """JSON and blobs, for `Backend.restore`."""


class Backend(ABC):
    """Takes a module from the point "before-backend" to something that runs."""

    name: ClassVar[str]
    target: Target
    passes: Sequence[Step]

    @abstractmethod
    def emit(self, module: ir.Module) -> Code:
        """The caller holds the MLIR lock."""

    @abstractmethod
    def load(self, code: Code, plan: Sequence[Allocation | Launch], call: Invocation) -> Run:
        """`plan` is that of `code` for `call`. If it launches anything, `code` has been built."""

    def fingerprint(self) -> str | None:
        """Text that changes with any tool that `SlowCode` depends on, if this emits that kind."""
        return None

    def restore(self, fields: Mapping[str, Any], blobs: Sequence[bytes]) -> SlowCode:
        """Needed only with a fingerprint."""
        raise NotImplementedError

    def expect(self, builds: int) -> None:  # noqa: B027 (it is optional)
        """Get ready for so many builds at once, while our passes run."""
