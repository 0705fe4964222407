"""An expression and a body, as the source of a kernel."""

from collections.abc import Mapping, Sequence

from tilewright.core.sources import Argument, Binding, JaggedSpec
from tilewright.frontend.notation import jagged_programs
from tilewright.frontend.notation.dense import DenseSource


class NotationSource(DenseSource):
    """A call with jagged arrays is planned as a dense one, of a single row."""

    def bind(self, args: Sequence[Argument], kwargs: Mapping[str, Argument]) -> Binding:
        if any(isinstance(argument.value, JaggedSpec) for argument in (*args, *kwargs.values())):
            return jagged_programs.bind(self, args, kwargs)
        return super().bind(args, kwargs)
