"""An arrangement and an application, as the source of a kernel."""

from collections.abc import Callable, Mapping, Sequence

from tilewright.core.sources import Argument, Binding
from tilewright.frontend import bodies
from tilewright.frontend.arranged.calls import Call
from tilewright.frontend.arranged.jagged_calls import RaggedCall
from tilewright.frontend.arranged.parameters import Parameters


class ArrangedSource:
    def __init__(
        self, application: Callable[..., object], views: Sequence[object], name: str | None
    ) -> None:
        definition = bodies.definition_behind(application, "the application")
        self.name = definition.name if name is None else name
        self.application, self.place = application, definition.span(definition.node)
        self.tree = definition.node
        self.parameters = Parameters(self.name, application, views)

    def bind(self, args: Sequence[Argument], kwargs: Mapping[str, Argument]) -> Binding:
        arguments, keywords = self.parameters.match(args, kwargs)
        passed = dict(zip(self.parameters.inputs, arguments, strict=True))
        kind = RaggedCall if any(input.tensor.jagged_dim for input in passed) else Call
        call = kind(self, {input: argument.value for input, argument in passed.items()}, keywords)
        arguments = [passed[input] for input in call.dtypes]
        return Binding(call.key, call.trace, [*arguments, *call.index_arguments])
