"""A kernel and the arguments that it is to run on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from tilewright.compiler.facts import false_claim, gather_facts
from tilewright.compiler.kernels import Inlined
from tilewright.compiler.launches import Allocation, Launch
from tilewright.compiler.specialization import Specialization
from tilewright.core.arrays import Array
from tilewright.core.errors import Error
from tilewright.core.limits import SMALL_INDEX
from tilewright.core.targets import Target
from tilewright.ir.tile import ArrayFacts, Config


class Planner(Protocol):
    def plan(self, arguments: Sequence[Any], target: Target) -> list[Allocation | Launch]: ...


class Pool(NamedTuple):
    """The memory of an array library, which may hold all that a device has left."""

    allocator: Callable[[int], Callable[[], Any]]
    """Given a number of bytes, a function that makes an array of so many."""
    exhausted: type[Exception]
    """What that function raises if there is no room."""


@dataclass
class Invocation:
    kernel: Inlined
    arguments: list[Any]
    """An `Array` or a number for each argument of the kernel's function."""
    sizes: dict[str, int]
    """The value of each size label and each integer scalar."""
    outputs: frozenset[int]
    """The arguments that the source writes. Sharing may have merged some in `kernel`."""
    stream: int

    @property
    def arrays(self) -> dict[int, Array]:
        return {i: value for i, value in enumerate(self.arguments) if isinstance(value, Array)}

    @property
    def written(self) -> dict[int, Array]:
        return {index: self.arguments[index] for index in sorted(self.outputs)}

    @property
    def leader(self) -> Array | None:
        """The first array that was passed. It decides the device and the library of results."""
        return next((array for array in self.arrays.values() if array.owner is not None), None)

    @property
    def device(self) -> int | None:
        return self.leader.device if self.leader else None

    @property
    def pool(self) -> Pool | None:
        """Where scratch memory should come from, if not from the driver."""
        return None

    @property
    def facts(self) -> tuple[ArrayFacts | None, ...]:
        return gather_facts(self.kernel.signature.parameters, self.arguments)

    @property
    def bucket(self) -> dict[str, int]:
        """The sizes that decide how much work there is, rounded up to powers of two."""
        parameters = self.kernel.signature.parameters
        names = {label for parameter in parameters for label in parameter.shape or ()}
        names |= {parameters[index].name for index in self.kernel.extent_scalars}
        sizes = self.sizes.items()
        return {name: 1 << max(size - 1, 0).bit_length() for name, size in sizes if name in names}

    def name(self, index: int) -> str:
        return f"'{self.kernel.signature.parameters[index].name}'"

    def share_of(self, target: Target) -> Target:
        """As much of the GPU as these arguments have to themselves."""
        return target

    def plan(self, code: Planner, target: Target) -> list[Allocation | Launch]:
        return code.plan(self.arguments, target)

    def specialization(self, config: Config, target: Target) -> Specialization:
        """The most that passes may assume. A kernel that is past them must not assume more."""
        if fixed := self.kernel.fixed:
            self._check(fixed, target)
            return fixed
        is_small = all(n <= SMALL_INDEX for array in self.arrays.values() for n in array.shape)
        config = replace(config, tiles=dict(sorted(config.tiles.items())))
        full = {a: config.tiles[a] for a in config.even if a in config.resident}
        facts = gather_facts(self.kernel.signature.parameters, self.arguments, full)
        return Specialization(facts, config, target.name, is_small)

    def _check(self, fixed: Specialization, target: Target) -> None:
        remedy = "take the IR from a call like this one, or from the stage 'source'"
        if fixed.target != target.name:
            raise Error(f"this IR is for {fixed.target}, not {target.name}", remedy=remedy)
        for index, array in self.arrays.items():
            facts = fixed.facts[index] or ArrayFacts()
            if claim := false_claim(facts, fixed.small_indices, array):
                found = f"has shape {array.shape} and strides {array.strides}"
                message = f"this IR relies on {claim}, but {self.name(index)} {found}"
                raise Error(f"{message}, at address {array.address:#x}", remedy=remedy)
