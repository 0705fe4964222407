"""All that the passes are told about a launch. A module carries it in its attributes."""

import dataclasses
from dataclasses import dataclass
from typing import Self

from tilewright.compiler.launches import GuardFailed
from tilewright.core.mlir import ir
from tilewright.ir import tile
from tilewright.ir.attributes import get_attribute, to_attribute

FACTS, CONFIG, TARGET = "tile.facts", "tile.config", "tile.target"
TABLE_ROWS = "tile.table_rows"


@dataclass(frozen=True)
class Specialization:
    facts: tuple[tile.ArrayFacts | None, ...]
    config: tile.Config
    target: str
    small_indices: bool
    refuted: tuple[str, ...] = ()
    table_rows: int = 0
    """For a call on lists, how many of their positions one launch should take."""

    @classmethod
    def carried_by(cls, module: ir.Module) -> Self | None:
        """What `apply` wrote, if the module has any of it."""
        kernel = tile.only_kernel(module)
        names = CONFIG, TARGET, tile.SMALL_INDICES, tile.MASKED
        has_facts = [FACTS in tile.argument_attributes(a) for a in kernel.arguments]
        if not any(has_facts) and not any(name in kernel.attributes for name in names):
            return None
        arrays = [isinstance(argument.type, tile.ViewType) for argument in kernel.arguments]
        facts = zip(kernel.arguments, arrays, strict=True)
        return cls(
            tuple(tile.ArrayFacts.of(a) if is_array else None for a, is_array in facts),
            tile.Config.of(kernel),
            tile.target_of(kernel).name,
            tile.SMALL_INDICES in kernel.attributes,
            get_attribute(kernel, tile.REFUTED, ()),
            get_attribute(kernel, TABLE_ROWS, 0),
        )

    def apply(self, module: ir.Module) -> ir.Module:
        """Write this into a module, in place of any other."""
        self.erase(module)
        kernel = tile.only_kernel(module)
        for argument, facts in zip(kernel.arguments, self.facts, strict=False):
            if facts is not None:
                tile.set_argument_attribute(argument, FACTS, facts.to_attribute())
        kernel.attributes[CONFIG] = self.config.to_attribute()
        kernel.attributes[TARGET] = to_attribute(self.target)
        if self.small_indices:
            kernel.attributes[tile.SMALL_INDICES] = to_attribute(None)
        if self.refuted:
            kernel.attributes[tile.REFUTED] = to_attribute(self.refuted)
        if self.table_rows:
            kernel.attributes[TABLE_ROWS] = to_attribute(self.table_rows)
        return module

    @staticmethod
    def erase(module: ir.Module) -> None:
        """Undo `apply`. That is sound until a pass has relied on it."""
        kernel = tile.only_kernel(module)
        tile.remove_argument_attribute(kernel, FACTS)
        for name in (CONFIG, TARGET, tile.SMALL_INDICES, tile.REFUTED, TABLE_ROWS):
            if name in kernel.attributes:
                del kernel.attributes[name]

    def without(self, guard: GuardFailed) -> Self:
        if guard.claim is None:
            return dataclasses.replace(self, small_indices=False)
        return dataclasses.replace(self, refuted=(*self.refuted, guard.claim))
