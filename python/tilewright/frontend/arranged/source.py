"""An arrangement and an application, as the source of a kernel."""

from collections.abc import Mapping, Sequence

from tilewright.core.sources import Argument, Binding
from tilewright.frontend.arranged.calls import Application, Call
from tilewright.frontend.arranged.jagged_calls import JaggedCall


class ArrangedSource(Application):
    def bind(self, args: Sequence[Argument], kwargs: Mapping[str, Argument]) -> Binding:
        arguments, keywords = self.parameters.match(args, kwargs)
        passed = dict(zip(self.parameters.inputs, arguments, strict=True))
        kind = JaggedCall if any(input.tensor.jagged_dim for input in passed) else Call
        call = kind(self, {input: argument.value for input, argument in passed.items()}, keywords)
        arguments = [passed[input] for input in call.dtypes]
        return Binding(call.key, call.trace, [*arguments, *call.index_arguments])
