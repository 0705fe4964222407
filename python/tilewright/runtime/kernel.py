"""`Kernel`: what every front end gives."""

import os
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any, NoReturn, Self, TypeVar

import numpy as np

from tilewright.backends.cuda import _launcher
from tilewright.backends.cuda._launcher import Plan
from tilewright.backends.cuda.driver import Device, Stream
from tilewright.backends.cuda.scratch import Scratch
from tilewright.backends.interpreter.backend import on_host
from tilewright.compiler.pipeline import SOURCE, Point
from tilewright.compiler.specialization import Specialization
from tilewright.compiler.variants import Candidate, Variant
from tilewright.core import locks
from tilewright.core.arrays import Array, unwrap
from tilewright.core.errors import Error
from tilewright.core.mlir import ir
from tilewright.core.reporting import for_the_user
from tilewright.core.sources import ArraySpec, Source
from tilewright.core.tables import insert
from tilewright.core.targets import DEFAULT_TARGET, as_target
from tilewright.ir.context import mlir_context
from tilewright.ir.printing import print_ir
from tilewright.ir.tile import Config
from tilewright.runtime import export, handles, interchange, lists, protocols, unpacking
from tilewright.runtime.calls import Call
from tilewright.runtime.compiled import CompiledKernel
from tilewright.runtime.frameworks import pytorch
from tilewright.runtime.naming import pickled_name
from tilewright.runtime.passed import Passed
from tilewright.runtime.plans import Item, constants_of, reusable_plan
from tilewright.runtime.traces import Traces
from tilewright.runtime.tuners import interpreting, tuner_for
from tilewright.tuning.choices import Choices
from tilewright.tuning.ranking import ranked
from tilewright.tuning.tuner import Tuner

_Function = TypeVar("_Function", bound=Callable[..., Any])


@_launcher.call_natively
class Kernel(_launcher.Launcher):
    """A kernel. Calling it runs it where its arrays live: on their GPU, or in the interpreter."""

    def __init__(self, source: Source, *, max_candidates: int | None = None) -> None:
        self._traces = Traces(source)
        self._backward: Callable[..., Any] | None = None
        self._preparing = locks.reentrant()
        self._start_afresh(Choices(max_candidates=max_candidates))

    def __init_subclass__(cls) -> None:
        if cls.__call__ is Kernel.__call__:
            _launcher.call_natively(cls)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # A call goes straight to the native launcher. It is `torch.compile` that reads this.
        if pytorch.is_compiling():
            from tilewright.pytorch.dynamo import call

            return call(self._handle, args, kwargs)
        return super().__call__(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<kernel {self._traces.source.name}>"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, _: object) -> Self:
        """As with a function, a copy of a model shares its kernels."""
        return self

    def __reduce__(self) -> str:
        return pickled_name(self)

    def __getitem__(self, grid: object) -> NoReturn:
        with for_the_user():
            remedy = "its grid follows from its arrays, so leave the brackets out"
            raise Error("a kernel takes no grid in brackets", remedy=remedy)

    def configure(self, /, **options: Any) -> Self:
        """A copy of this kernel with some choices pinned. The tuner makes the rest.

        The options are tile sizes by name (or as a mapping, `tiles`), `warps`, `stages`, `band`,
        `splits`, `persistent`, `bulk_copies`, `repack`, and `tuning`: "off", "quick" or "full".
        `warps` and `stages` also take a tuple of the values that the tuner may pick. If a tile has
        the name of an option, `tiles` must be given.

        `passes` maps "before-tiling", "after-tiling" and "before-backend" to lists of your own
        passes. With `interpret="lowered"`, arrays on the CPU run the IR that a GPU would get.
        With `deterministic=True`, a derived gradient repeats bit for bit.
        """
        configured = type(self).__new__(type(self))
        vars(configured).update(vars(self))
        with for_the_user():
            configured._start_afresh(self._choices.updated(options))
        return configured

    def compile(self, /, *args: Any, target: str | None = None, **kwargs: Any) -> CompiledKernel:
        """Compile for these arguments without running or tuning. `tw.spec` stands in for an array.

        The target is that of the arrays' GPU, or else sm_90.
        """
        with for_the_user():
            passed = self._spelled_out(Passed.of(args, kwargs))
            if any(map(lists.is_list, passed.values)):
                passed = lists.spread(passed)
            if lists.FORM in passed.keywords:
                values, stream = interchange.read_arrays(passed.values)
                group, *_ = lists.Group.all_of(self._items(passed.replaced(values), stream))
                candidate, tuner = self._pick_for(group, target)
                return CompiledKernel(candidate.variant, group.sizes, tuner)
            call = self._example(passed)
            tuner = tuner_for(call, self._choices, target)
            return CompiledKernel(tuner.pick(Candidate.compile).variant, call.sizes, tuner)

    def export(
        self,
        path: str | os.PathLike[str],
        /,
        *examples: Sequence[Any],
        target: str | None = None,
        **kwargs: Any,
    ) -> tuple[Path, Path]:
        """Write `path`.h and `path`.c, which launch this kernel with only the CUDA driver.

        Each example is a tuple of arguments, and gets a variant. Those on a GPU are tuned.
        """
        with for_the_user():
            stem = export.check_request(path, examples)
            calls = [self._example(Passed.of(example, kwargs)) for example in examples]
            with self._preparing:
                return export.write(stem, calls, self._choices, target)

    def backward(self, function: _Function) -> _Function:
        """Register the kernel's gradient for PyTorch. It can be used as a decorator.

        `function` takes the gradient of each output, and then the arguments of the call. It returns
        a gradient for each of those arguments, in order. A parameter `result` gets the outputs.
        """
        with for_the_user():
            if not callable(function):
                raise Error(f"a backward is a function, not {type(function).__name__}")
        self._backward = function
        return function

    def _start_afresh(self, choices: Choices) -> None:
        self._choices, self._handle = choices, handles.register(self)
        self._masks, self._plans = (), {}
        self._nodes: dict[Hashable, Any] = {}
        """What autograd and the transforms have worked out for each kind of call."""
        self._record: Callable[..., Any] | None = None
        """The short way to those, as no call that records a gradient stays native."""

    def _with_source(self, source: Any) -> "Kernel":
        """A kernel with these choices and no backward, for a source that was made from its own."""
        if (found := self._nodes.get(source)) is None:
            (found := insert(self._nodes, source, Kernel(source)))._start_afresh(self._choices)
        return found  # type: ignore[no-any-return]

    def _miss(self, /, *args: Any, **kwargs: Any) -> Any:
        """A call for which the native launcher has no plan, or whose plan's guards fail."""
        if self._record and (result := self._record(self, args, kwargs)) is not NotImplemented:
            return result
        if any(map(lists.is_list, (*args, *kwargs.values()))):
            with for_the_user():
                flat = lists.spread(Passed.of(args, kwargs))
            return pytorch.uncompiled(lists.call)(self, flat)
        if any(map(unpacking.is_jagged, (*args, *kwargs.values()))):
            return pytorch.uncompiled(unpacking.call)(self, args, kwargs)
        for value in (*args, *kwargs.values()):
            if hasattr(type(value), "__tilewright_call__"):  # It stands for arrays.
                return value.__tilewright_call__(self, args, kwargs)
        with for_the_user():
            return pytorch.uncompiled(Kernel._run)(self, Passed.of(args, kwargs))

    def _run(self, passed: Passed) -> Any:
        is_flat = lists.FORM in passed.keywords
        if is_flat and lists.is_intercepted(passed):
            return lists.one_by_one(self, passed)
        if (result := self._offer_to_frameworks(passed)) is not NotImplemented:
            return result
        values, stream = interchange.read_arrays(passed.values)
        if foreign := _foreign_arrays(passed.values, values, stream):
            return self._run_foreign(passed, foreign, stream)
        if any(type(value) is ArraySpec for value in values):
            raise Error("a spec has no data to run on", remedy="pass it to kernel.compile")
        if is_flat:
            return self._run_lists(passed, values, stream)
        call = self._checked(passed.replaced(values), stream)
        call.check_data()
        call.allocate()
        if call.device is None:
            self._interpret(call)
        elif candidate := self._launch(call, Device.get(call.device)):
            items = [Item(call, range(len(values)), dict(call.allocators()))]
            plan = reusable_plan(items, [(candidate, [0])], passed.values, itemgetter(0))
            self._remember(items, passed, *plan)
        interchange.mark_written([array.owner for array in call.written.values()])
        return call.binding.select({i: array.owner for i, array in call.arrays.items()})

    def _spelled_out(self, passed: Passed) -> Passed:
        """With an argument of its own for each array or list that a tuple holds."""
        return passed

    def _call(self, passed: Passed) -> Call:
        passed, _ = unpacking.spread(self._spelled_out(passed))
        given = pytorch.without_meta_tensors(passed.values) or passed.values
        values, stream = interchange.read_arrays(given)
        return self._checked(passed.replaced(values), stream)

    def _checked(self, passed: Passed, stream: int) -> Call:
        call = Call.checked(self._traces, passed, stream)
        if call.kernel.fixed:
            self._choices.check_nothing_is_pinned()
        elif self._choices.bare:
            self._choices.check_unambiguous(call.kernel.profile.tile_names)
        return call

    def _example(self, passed: Passed) -> Call:
        """A call for `compile` or `export`, which keep the keyword `target` for themselves."""
        try:
            return self._call(passed)
        except Error as error:
            if re.search("is missing .*'target'", error.message):
                error.remedy = "here `target=` names the GPU: pass yours by position, or rename it"
            raise

    def _offer_to_frameworks(self, passed: Passed) -> Any:
        """What the first of them to intercept the call gives, or else `NotImplemented`."""
        for framework in interchange.FRAMEWORKS:
            if (result := framework.intercept(self, passed)) is not NotImplemented:
                return result
        return NotImplemented

    def _run_foreign(self, passed: Passed, foreign: Mapping[int, Array], stream: int) -> Any:
        """Call again with descriptions that the native launcher can read, all on `stream`."""
        readable = list(passed.values)
        for slot, array in foreign.items():
            readable[slot] = array if array.stream == stream else array.replace(stream=stream)
        if not (others := {array.stream for array in foreign.values()} - {stream}):
            return unwrap(passed.replaced(readable).to(self))
        device = Device.get(next(iter(foreign.values())).device)
        with device.current(), Stream(stream).joining(others):
            return unwrap(passed.replaced(readable).to(self))

    def _interpret(self, call: Call) -> None:
        """No pass of the user's is left out, so the last of them decides how far to lower."""
        choices = self._choices
        until = None if choices.interpret == "lowered" else choices.passes.last_point or SOURCE
        compiler, arguments = interpreting(choices, until), _host_arguments(call)
        if until != SOURCE or call.kernel.fixed:
            candidate = Tuner(call, choices, compiler).pick(lambda _: None)
        else:  # With no facts, one variant serves all arrays.
            target, needs_model = compiler.backend.target, call.kernel.has_block_sizes
            config = (
                ranked(call, choices, target)[0] if needs_model or choices.pinned.tiles else None
            )
            general = Specialization((), config or Config(), target.name, small_indices=False)
            candidate = Candidate(Variant.get(compiler, call.kernel, general), [])
        candidate.load(call)(*arguments)

    def _launch(self, call: Call, device: Device) -> Candidate | None:
        """Launch once. Gives the candidate if calls like this one can go straight to it."""
        with device.current(), Scratch(call) as copies:
            copies.mirror(call.arguments[index] for index in call.to_copy)
            for index in call.to_copy:
                call.put(index, copies.moved(call.arguments[index]))
            with self._preparing:
                candidate, is_final = tuner_for(call, self._choices).choose()
            candidate.load(call)(*call.arguments)
        return candidate if is_final else None

    def _remember(self, items: Sequence[Item], passed: Passed, mask: int, plan: Plan) -> None:
        constants = constants_of(items, passed.values)
        if not all(isinstance(v, Hashable) and not pytorch.is_tensor(v) for v in constants):
            return  # A key could not tell whether they have changed.
        with self._preparing:
            insert(self._plans, _launcher.key(mask, *passed.args, **passed.kwargs), plan)
            self._masks = tuple(dict.fromkeys((*self._masks, mask)))

    def _run_lists(self, flat: Passed, values: Sequence[Any], stream: int) -> Any:
        items = self._items(flat.replaced(values), stream)
        for item in items:
            item.call.check_data()
        if (device := items[0].call.device) is None:
            return lists.one_by_one(self, flat)
        with Device.get(device).current(), self._preparing:
            groups = lists.Group.all_of(items)
            picks = [(self._pick_for(group, None)[0], group.calls) for group in groups]
            mask, plan = reusable_plan(items, picks, flat.values, lists.collated)
        self._remember(items, flat, mask, plan)
        return plan(*flat.values)

    def _items(self, flat: Passed, stream: int) -> list[Item]:
        items: list[Item] = []
        for passed, slots in lists.items_of(flat):
            with lists.at_position(len(items)):
                call = self._checked(passed, stream)
            allocators = [allocator for _, allocator in call.allocators()]
            if (simpler := self._with_fewer_axes(passed)) is not passed:
                call = self._checked(simpler, stream)
            indices = [index for index, _ in call.allocators()]
            items.append(Item(call, slots, dict(zip(indices, allocators, strict=True))))
        lists.check_one_device(items)
        lists.check_apart(items)
        return items

    def _with_fewer_axes(self, passed: Passed) -> Passed:
        """A call that does the same, in a form that arrays of any rank share if there is one."""
        return passed

    def _pick_for(self, group: lists.Group, target: str | None) -> tuple[Candidate, Tuner]:
        """The model's, as no two lists take the same time."""
        tuner = tuner_for(group, group.limited(self._choices), target, is_timed=False)
        return tuner.pick(Candidate.compile), tuner

    def _tiled(self, passed: Passed) -> tuple[Candidate, list[Any]]:
        """The interpreter's code for a call, as a GPU would tile it, and its arguments."""
        call = self._call(passed)
        call.allocate()
        compiler, arguments = interpreting(self._choices, Point.AFTER_TILING), _host_arguments(call)
        return Tuner(call, self._choices, compiler).pick(lambda _: None), on_host(arguments)

    def _specialize(self, /, *args: Any, **kwargs: Any) -> tuple[str, list[Any]]:
        """The IR that a GPU would get for arrays like these, and the function's arguments."""
        with for_the_user():
            call = self._call(Passed.of(args, kwargs))
            call.allocate()
            arguments, target = on_host(_host_arguments(call)), as_target(DEFAULT_TARGET)
            config = Tuner(call, self._choices, interpreting(self._choices, None)).first_config()
            specialization = call.specialization(config, target)
            with mlir_context():
                return print_ir(specialization.apply(ir.Module.parse(call.kernel.text))), arguments


def _host_arguments(call: Call) -> list[Any]:
    for index, array in call.arrays.items():
        if index in call.to_copy:
            call.put(index, interchange.read_array(array.numpy().copy()))
        elif array.owner is None:  # The interpreter runs even a load that nothing depends on.
            zeros = np.broadcast_to(np.zeros((), array.dtype.numpy), array.shape)
            call.put(index, interchange.read_array(zeros))
    return call.arguments


def _foreign_arrays(passed: Sequence[Any], values: Sequence[Any], stream: int) -> dict[int, Array]:
    """By slot, the arrays on a GPU that the launcher cannot read, or that are not on `stream`."""
    arrays = {slot: value for slot, value in enumerate(values) if isinstance(value, Array)}
    devices = {array.device for array in arrays.values()}
    if len(devices) > 1 or None in devices:
        return {}
    return {
        slot: array
        for slot, array in arrays.items()
        if array.stream != stream
        or not (passed[slot] is array or protocols.has_exchange_api(passed[slot]))
    }
