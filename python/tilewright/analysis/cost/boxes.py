"""The box in which a merged axis is walked, for each size of its tile."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from tilewright.analysis.cost.footprint import needs_repack, row_of_copy, unit_axis
from tilewright.analysis.cost.workload import Transfer
from tilewright.core.targets import VECTOR_BYTES

_UNEVEN = 1.5
"""The cost of a dot whose depth ends inside a box, where TMA would read on in a window."""
_LONGEST_EDGE = 32
"""Of those that TMA can walk at any step."""


@dataclass(frozen=True)
class BoxChooser:
    sizes: Mapping[str, int]
    """Of the parts, in their order."""
    pinned: Mapping[str, int]
    moves: Sequence[Transfer]
    strides: Mapping[int, Sequence[int]]
    even: Collection[str]
    """The parts whose edges should divide them."""

    def best(self, elements: int) -> tuple[int, ...] | None:
        powers = [2**bit for bit in range(elements.bit_length())]
        choices = ([self.pinned[a]] if a in self.pinned else powers for a in self.sizes)
        boxes = (box for box in product(*choices) if math.prod(box) == elements)
        runs = [(move, part) for move in self.moves if (part := self._contiguous(move))]
        return min(boxes, key=lambda box: self._cost(box, runs), default=None)

    def _contiguous(self, move: Transfer) -> str | None:
        """The part along which its elements are neighbours, in the array or in its copy."""
        part = move.walkers[unit_axis(move, self.strides)] if move.walkers else None
        part = row_of_copy(move) if needs_repack(move, self.strides) else part
        return part if isinstance(part, str) and part in self.sizes else None

    def _cost(self, box: Sequence[int], runs: Sequence[tuple[Transfer, str]]) -> float:
        edges = dict(zip(self.sizes, box, strict=True))
        cost = math.prod(math.ceil(max(n, 1) / edges[a]) * edges[a] for a, n in self.sizes.items())
        factor = _UNEVEN if any(self.sizes[a] % edges[a] for a in self.even) else 1.0
        for move, part in runs:
            row = max(self.sizes[part], 1) * move.itemsize
            if move.feeds_dot and row >= VECTOR_BYTES:  # TMA copies rows along one axis only.
                factor *= (math.prod(box) / edges[part]) ** 2
            else:
                factor *= 1 + 4 / min(edges[part] * move.itemsize, row)
        # Among equals, the first has its long edges last.
        return cost * factor * (1 + 1e-6 * (max(box) > _LONGEST_EDGE))
