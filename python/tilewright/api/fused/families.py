"""Calls of a fused function that differ only in their sizes and strides."""

from collections.abc import Callable, Sequence

from tilewright.api.fused.recording import Trace
from tilewright.core.generalizing import Generalizations
from tilewright.core.guards import LEAST, Example, named
from tilewright.core.layouts import Layout
from tilewright.core.symbolic import Size


class Family:
    """What has differed from the first call gets a name."""

    def __init__(self) -> None:
        self._traces = Generalizations[Trace]()
        self._first: list[int] = []
        self._varying: set[int] = set()
        self._is_pure = False
        """Whether its last trace had no effects, and so could have been made more than once."""

    def find(self, layouts: Sequence[Layout], serves: Callable[[Trace], bool]) -> Trace | None:
        if (found := self._traces.find(_numbers(layouts))) is None:
            return None
        trace, values = found
        if not serves(trace):
            self._traces = Generalizations()
            return None
        return trace._replace(program=trace.program.at(values))

    def add(
        self,
        name: str,
        layouts: Sequence[Layout],
        record: Callable[[Example], Trace],
        *,
        may_name: bool,
    ) -> Trace:
        numbers = _numbers(layouts)
        self._first = self._first or numbers
        example = self._example(layouts) if may_name and self._is_pure else Example(inputs=numbers)
        trace = self._traces.add(name, example, record)
        self._is_pure = trace.is_reusable
        return trace

    def _example(self, layouts: Sequence[Layout]) -> Example:
        numbers, names = _numbers(layouts), dict[tuple[int, int], str]()
        self._varying |= {n for n, number in enumerate(numbers) if number != self._first[n]}

        def generalized(position: int) -> Size:
            """Numbers that have changed alike get one name."""
            number = abs(numbers[position])
            if position not in self._varying or number < LEAST:
                return number
            return named(names.setdefault((abs(self._first[position]), number), f"s{len(names)}"))

        inputs: list[Size] = []
        for shape, strides, _ in layouts:
            start, rank = len(inputs), len(shape)
            inputs += [*map(generalized, range(start, start + rank)), *strides]
            # A stride that just steps over another axis follows that axis.
            spans: dict[int, Size] = {}
            for axis in sorted(range(rank), key=lambda axis: (abs(strides[axis]), -axis)):
                step, position = abs(strides[axis]), start + rank + axis
                stride = spans.get(step) or generalized(position)
                spans[step * shape[axis]] = stride * inputs[start + axis]
                inputs[position] = stride if strides[axis] > 0 else -stride
        return Example({name: number for (_, number), name in names.items()}, inputs)


def _numbers(layouts: Sequence[Layout]) -> list[int]:
    return [n for layout in layouts for part in (layout.shape, layout.strides) for n in part]
