"""`Kernel`: what every front end gives."""

import threading
from collections.abc import Hashable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Self

from tilewright._backends.interpreter import Program
from tilewright._core.errors import Error
from tilewright._core.sources import Argument, ArraySpec, Source, constant_key
from tilewright._core.targets import DEFAULT_TARGET, as_target
from tilewright._dialects.context import mlir_context
from tilewright._dialects.tile import Config
from tilewright._runtime import _launcher, interchange, pytorch
from tilewright._runtime.arrays import Array
from tilewright._runtime.calls import Call
from tilewright._runtime.choices import Choices
from tilewright._runtime.compiled import CompiledKernel
from tilewright._runtime.driver import Device, Stream
from tilewright._runtime.plans import direct_plan, reusable_plan
from tilewright._runtime.reporting import for_the_user
from tilewright._runtime.scratch import Scratch
from tilewright._runtime.traces import Traced, insert, print_ir
from tilewright._runtime.tuner import Tuner, ranked
from tilewright._runtime.variants import Candidate, Specialization


class Kernel(_launcher.Launcher):
    """A kernel. Calling it runs it where its arrays live: on their GPU, or in the interpreter."""

    def __init__(self, source: Source, *, max_candidates: int | None = None) -> None:
        self._source = source
        self._choices = Choices(max_candidates=max_candidates)
        self._traces: dict[Hashable, Traced] = {}
        self._preparing = threading.RLock()
        self._masks, self._plans = (), {}

    def __repr__(self) -> str:
        return f"<kernel {self._source.name}>"

    def configure(self, /, **options: Any) -> Self:
        """A copy of this kernel with some choices pinned. The tuner makes the rest.

        The options are tile sizes by name (or as a mapping, `tiles`), `warps`, `stages`, `band`,
        `persistent`, `bulk_copies`, and the level of `tuning`: "off", "quick" or "full".
        """
        configured = type(self).__new__(type(self))
        with for_the_user():
            vars(configured).update(vars(self), _choices=self._choices.updated(options))
        configured._masks, configured._plans = (), {}
        return configured

    def compile(self, /, *args: Any, target: str | None = None, **kwargs: Any) -> CompiledKernel:
        """Compile for these arguments without running or tuning. `tw.spec` stands in for an array.

        The target is that of the arrays' GPU, or else sm_90.
        """
        with for_the_user():
            call = self._call(*interchange.read_arrays([*args, *kwargs.values()]), list(kwargs))
            device = None if call.device is None else Device.get(call.device)
            if device is not None and target in (None, device.target.name):
                tuner = Tuner(call, self._choices, device.target, device)
            else:
                chosen = as_target(DEFAULT_TARGET if target is None else target)
                tuner = Tuner(call, self._choices, chosen, None)
            variant = tuner.pick(lambda candidate: candidate.variant.binaries()).variant
            return CompiledKernel(call.traced.text, variant)

    def _miss(self, /, *args: Any, **kwargs: Any) -> Any:
        """A call for which the native launcher has no plan, or whose plan's guards fail."""
        with for_the_user():
            passed = [*args, *kwargs.values()]
            values, stream = interchange.read_arrays(passed)
            if any(map(_is_foreign, passed, values)):
                return self._call_foreign(passed, values, stream, list(kwargs))
            if any(isinstance(value, ArraySpec) for value in passed):
                raise Error("a spec has no data to run on", remedy="pass it to kernel.compile")
            call = self._call(values, stream, list(kwargs))
            self._check_gradients(call)
            call.allocate()
            if call.device is None:
                self._interpret(call)
            elif candidate := self._launch(call, Device.get(call.device)):
                self._remember(call, candidate, args, kwargs)
            pytorch.mark_written(array.owner for array in call.written.values())
            return call.results({index: array.owner for index, array in call.arrays.items()})

    def _call(self, values: Sequence[Any], stream: int, keywords: Sequence[str]) -> Call:
        arguments = [
            Argument(value.spec if isinstance(value, Array) else value, slot)
            for slot, value in enumerate(values)
        ]
        binding = self._source.bind(*_split(arguments, keywords))
        traced = self._traces.get(binding.key)
        if traced is None or not traced.is_current():
            traced = insert(self._traces, binding.key, Traced(binding))
        return Call.checked(binding, traced, values, stream)

    def _check_gradients(self, call: Call) -> None:
        for index, array in call.arrays.items():
            if pytorch.wants_gradient(array.owner):
                raise Error(
                    f"{call.name(index)} requires a gradient, but the kernel has no backward",
                    remedy="detach it, or call the kernel under torch.no_grad()",
                )

    def _call_foreign(
        self, passed: Sequence[Any], values: Sequence[Any], stream: int, keywords: Sequence[str]
    ) -> Any:
        """Call again with descriptions that the native launcher can read."""
        foreign = {i: value for i, value in enumerate(values) if _is_foreign(passed[i], value)}
        others = [Stream(a.stream) for a in foreign.values() if a.stream not in (None, stream)]
        readable = list(passed)
        for slot, array in foreign.items():
            readable[slot] = array if array.stream == stream else array.replace(stream=stream)
        args, kwargs = _split(readable, keywords)
        with ExitStack() as stack:
            if others:
                stack.enter_context(Device.get(next(iter(foreign.values())).device).current())
                stack.enter_context(Stream(stream).joining(others))
            return _unwrap(self(*args, **kwargs))

    def _interpret(self, call: Call) -> None:
        target = as_target(DEFAULT_TARGET)
        needs_model = call.kernel.has_block_sizes or self._choices.pinned.tiles
        config = ranked(call, self._choices, target)[0] if needs_model else Config()
        configured = Specialization((), config, target.name, small_indices=False)
        if (program := call.kernel.variants.get(configured)) is None:
            with mlir_context():
                program = Program(configured.apply(call.kernel))
            insert(call.kernel.variants, configured, program)
        program.run(_host_arguments(call))

    def _launch(self, call: Call, device: Device) -> Candidate | None:
        """Launch once. Gives the candidate if calls like this one can go straight to it."""
        with device.current(), Scratch(call) as copies:
            copies.mirror(call.arguments[index] for index in call.to_copy)
            for index in call.to_copy:
                call.put(index, copies.moved(call.arguments[index]))
            with self._preparing:
                candidate, is_final = Tuner(call, self._choices, device.target, device).choose()
            direct_plan(call, candidate)(*call.arguments)
        return candidate if is_final and not call.to_copy else None

    def _remember(
        self, call: Call, candidate: Candidate, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        passed = [*args, *kwargs.values()]
        arrays = {call.binding.arguments[index].slot for index in call.arrays}
        constants = [value for slot, value in enumerate(passed) if slot not in arrays]
        if not _is_immutable(constants):
            return
        # The key holds the addresses of types and of constants, so the plan keeps them in use.
        kept = constant_key(constants), [type(getattr(value, "owner", value)) for value in passed]
        mask, plan = reusable_plan(call, candidate, passed, kept)
        with self._preparing:
            insert(self._plans, _launcher.key(mask, *args, **kwargs), plan)
            self._masks = tuple(dict.fromkeys((*self._masks, mask)))

    def _specialize(self, /, *args: Any, **kwargs: Any) -> tuple[str, list[Any]]:
        """The IR that a GPU would get for arrays like these, and the function's arguments."""
        with for_the_user():
            call = self._call(*interchange.read_arrays([*args, *kwargs.values()]), list(kwargs))
            call.allocate()
            arguments, target = _host_arguments(call), as_target(DEFAULT_TARGET)
            specialization = Specialization.of(call, ranked(call, self._choices, target)[0], target)
            with mlir_context():
                return print_ir(specialization.apply(call.kernel)), arguments


def _host_arguments(call: Call) -> list[Any]:
    for index in call.to_copy:
        call.put(index, interchange.read_arrays([call.arguments[index].numpy().copy()])[0][0])
    return [value.numpy() if isinstance(value, Array) else value for value in call.arguments]


def _split(values: Sequence[Any], keywords: Sequence[str]) -> tuple[Sequence[Any], dict[str, Any]]:
    count = len(values) - len(keywords)
    return values[:count], dict(zip(keywords, values[count:], strict=True))


def _is_foreign(passed: object, value: object) -> bool:
    """Whether an argument is on a GPU, and the native launcher cannot read it."""
    is_on_gpu = isinstance(value, Array) and value.device is not None
    return is_on_gpu and passed is not value and not interchange.has_exchange_api(passed)


def _is_immutable(value: object) -> bool:
    """Whether a key can stand for `value`. The launcher looks inside tuples and lists only."""
    if type(value) in (tuple, list):
        return all(map(_is_immutable, value))  # type: ignore[call-overload]
    return isinstance(value, Hashable) and not pytorch.is_tensor(value)


def _unwrap(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(_unwrap, result))
    return result.owner if isinstance(result, Array) else result
