"""The kernel that is being built: where its next op goes, and which of its values are in reach."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, Self

from tilewright.builder import outlining
from tilewright.core import places
from tilewright.core.errors import Error, Span
from tilewright.core.limits import MAX_CALL_DEPTH, MAX_OPS
from tilewright.core.mlir import func, ir
from tilewright.core.symbolic import Size
from tilewright.ir.attributes import to_attribute
from tilewright.ir.constants import constant
from tilewright.ir.context import mlir_context
from tilewright.ir.declare import create
from tilewright.ir.interface import Effect, effects, runs_on_host
from tilewright.ir.locations import to_location, to_spans

_current: ContextVar["Tracer"] = ContextVar("tracer")
_SAMPLED_ITERATIONS = 64
"""The first iterations of a loop are often special, so it takes this many to judge the rest by."""


class TooLongError(Error):
    """Unrolling or calling has passed a limit, so to unroll more would not help."""


class Pace:
    """Foresees from the iterations of an unrolled loop so far how much all the others will take."""

    def __init__(self, iterations: int, total: int) -> None:
        self._iterations, self._total = iterations, total
        self._done, self._cheapest = 0, MAX_OPS

    def ahead(self, total: int) -> int:
        """Note that an iteration has ended with the count at `total`."""
        self._cheapest = min(self._cheapest, total - self._total)
        self._done, self._total = self._done + 1, total
        if self._done < _SAMPLED_ITERATIONS:
            return 0
        return self._cheapest * max(self._iterations - self._done, 0)


def current() -> "Tracer":
    if (tracer := _current.get(None)) is None:
        raise Error(
            "this works only inside a kernel",
            remedy="call it from a kernel's body, or inside `with tw.Builder(...)`",
            spans=places.of_stack(),
        )
    return tracer


class ArrayRules(Protocol):
    """What differs in a fused function, where values are whole arrays."""

    like: Any
    """The first of the function's real arrays, if it has one."""

    def depend_on_call(self, function: Callable[[], object]) -> None: ...
    def check_attribute(self, value: Any, name: str) -> None: ...
    def check_key(self, value: Any) -> None: ...
    def shown(self, value: Any) -> float | None: ...
    def subscript(self, value: Any, key: object) -> Any: ...
    def gather(self, value: Any, picks: Any, axis: int) -> Any: ...
    def concatenate(self, pieces: Sequence[Any], axis: int) -> Any: ...
    def matmul(self, lhs: Any, rhs: Any) -> Any: ...
    def update(self, target: Any, contents: Any) -> Any: ...
    def assign(self, target: Any, key: object, contents: object) -> None: ...
    def derived(self, result: Any, op: ir.OpView, operands: Any) -> None: ...
    def lose_gradient(self, message: str, remedy: str) -> None: ...
    def class_of(self, value: Any) -> type: ...
    def protocol(self, name: str) -> Callable[..., Any] | None: ...
    def capture(self, array: object) -> Any: ...
    def launch(self, kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any: ...


def in_graph() -> bool:
    tracer = _current.get(None)
    return tracer is not None and tracer.is_graph


def array_rules() -> ArrayRules | None:
    tracer = _current.get(None)
    return None if tracer is None else tracer.arrays


@dataclass(eq=False)
class Scope:
    """A region of the kernel. Its values can be used while it is open."""

    kind: Literal["kernel", "grid", "loop", "branch", "combiner", "region"]
    is_open: bool = False
    memo: dict[Hashable, Any] = field(default_factory=dict)

    def check_open(self) -> None:
        if not self.is_open:
            remedies = {"kernel": "pass it as an argument", "grid": "store it in an array"}
            raise Error(
                f"this value belongs to a {self.kind} that has ended",
                remedy=remedies.get(self.kind, f"return it from the body of the {self.kind}"),
            )


class Tracer:
    """Builds one kernel. The entry block starts with what the host computes; the rest follows.

    `locate` gives the user's place and the calls that led there. `invoke` calls a user's function.
    """

    module: ir.Module
    is_graph = False
    """Whether it builds a graph, whose values may be of any size and which has `results`."""
    arrays: ArrayRules | None = None
    results: Sequence[ir.Value] = ()

    def __init__(
        self,
        name: str,
        *,
        locate: Callable[[], Sequence[Span]] = places.of_stack,
        invoke: Callable[..., Any] = lambda function, *args: function(*args),
    ) -> None:
        self.name = name
        self.locate = locate
        self.invoke = invoke
        self.variables: dict[str, Callable[[], ir.Value]] = {}
        """How to get the value of each variable that a size may hold."""
        self.shape_variables: set[str] = set()
        """Those that follow from the shapes and the config, and not from scalar arguments."""
        self.block_sizes: dict[str, Size] = {}
        """Each block size in this kernel, by the name of the user's symbol."""
        self.choices: dict[str, Sequence[int]] = {}
        """The values that each block size may take."""
        self.aliases: dict[Size, Size] = {}
        """The extent of a tile, for a size that was declared equal to another."""
        self.batches: set[str] = set()
        """The names that offsets, and no axis of an array, have given a value."""
        self.jagged_axes: dict[str, Callable[[], object]] = {}
        """For the label of a row's length, what to emit after the declaration of its axis."""
        self.loaded_arguments: set[ir.Value] = set()
        """The tiles that a whole-axis body gets for its arrays. It writes those through them."""
        self.program: tuple[Sequence[Any], Sequence[Any]] = ((), ())
        """The position of this program in its grid, and the size of the grid."""
        self.root = Scope("kernel")
        self.scopes: list[Scope] = []
        self._arguments: list[dict[str, object]] = []
        self._on_host: set[ir.Value] = set()
        self._outside_grids: Sequence[Span] | None = None
        self._has_grid = False
        self._calls: list[int] = []
        self.op_count = 0
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as exits:
            exits.enter_context(mlir_context())
            self.module = ir.Module.create()
            place = {"loc": to_location(self.locate()), "ip": ir.InsertionPoint(self.module.body)}
            self._function = func.FuncOp(self.name, ([], []), **place)
            self._block = self._function.add_entry_block()
            exits.enter_context(self.inside(self._block, self.root))
            self._host_end = self.emit("tile.barrier")
            exits.callback(_current.reset, _current.set(self))
            self._exits = exits.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._exits:
            if error is None:
                self._finish()

    @property
    def is_current(self) -> bool:
        return _current.get(None) is self

    @property
    def scope(self) -> Scope:
        return self.scopes[-1]

    @property
    def is_conditional(self) -> bool:
        """Whether what is built now may never run."""
        return any(scope.kind not in ("kernel", "grid", "region") for scope in self.scopes)

    @contextmanager
    def inside(self, block: ir.Block, scope: Scope) -> Iterator[None]:
        """Build at the end of `block`."""
        outer, self._block, scope.is_open = self._block, block, True
        self._has_grid |= scope.kind == "grid"
        self.scopes.append(scope)
        try:
            yield
        finally:
            self.scopes.pop()
            self._block, scope.is_open = outer, False

    @contextmanager
    def helper(self, name: str) -> Iterator[None]:
        if len(self._calls) == MAX_CALL_DEPTH:
            message = f"calls nest more than {MAX_CALL_DEPTH} deep"
            raise Error(message, remedy="use a loop instead of recursion")
        if any(scope.kind == "region" for scope in self.scopes):  # It has to stand alone.
            yield
            return
        call = self.emit(outlining.PLACEHOLDER, regions=1, helper=name)
        outer, self._block = self._block, call.regions[0].blocks.append()
        self._calls.append(len(self.locate()))
        try:
            yield
        finally:
            self._calls.pop()
            self._block = outer

    def add_argument(self, name: str, type: ir.Type, *, is_unsigned: bool = False) -> ir.Value:
        if any(entries["tile.name"] == name for entries in self._arguments):
            raise Error(f"the kernel already has an argument named '{name}'")
        self._arguments.append({"tile.name": name})
        if is_unsigned:
            self._arguments[-1]["tile.unsigned"] = True
        self._function.entry_block.add_argument(type, to_location(self.locate()))
        self._on_host.add(argument := self._function.arguments[-1])
        return argument

    def mark_argument(self, argument: ir.Value, name: str, attribute: object) -> None:
        self._arguments[argument.arg_number][name] = attribute

    def expect_ops(self, ahead: int) -> None:
        if self.op_count + ahead > MAX_OPS:
            message = f"the kernel has more than {MAX_OPS:,} ops"
            raise TooLongError(message, remedy="use a run-time loop instead of an unrolled one")

    @contextmanager
    def building(self, *, on_host: bool = False) -> Iterator[None]:
        """Set MLIR's insertion point and location for one op."""
        self.op_count += 1
        self.expect_ops(0)
        spans = self.locate()
        if self._calls and not on_host:  # `tile-inline` adds the calls that lead here.
            spans = spans[: max(len(spans) - self._calls[-1], 1)]
        with ir.InsertionPoint(self._host_end if on_host else self._block), to_location(spans):
            yield

    def emit(
        self,
        op: Any,
        results: Sequence[ir.Type] = (),
        operands: Sequence[ir.Value] = (),
        *,
        regions: int = 0,
        on_host: bool = False,
        **attributes: object,
    ) -> ir.OpView:
        """Build an op from its name or its class. Attributes that are `None` are left out."""
        attributes = {key: value for key, value in attributes.items() if value is not None}
        with self.building(on_host=on_host):
            if regions:
                named = {key: to_attribute(value) for key, value in attributes.items()}
                built = ir.Operation.create(op, list(results), list(operands), named, None, regions)
            else:
                built = create(op, results, operands, **attributes)
        if on_host:
            self._on_host.update(built.results)
        return built.opview

    def constant(self, type: ir.Type, number: float) -> ir.Value:
        key = (type, repr(number))
        if key not in self.root.memo:
            with self.building(on_host=True):
                self._on_host.add(self.root.memo.setdefault(key, constant(type, number)))
        return self.root.memo[key]

    def once(self, key: Hashable, make: Callable[[], ir.Value]) -> ir.Value:
        """What `make` gave for `key`, if that is still in reach."""
        for scope in self.scopes:
            if (found := scope.memo.get(key)) is not None:
                return found
        value = make()
        (self.root if value in self._on_host else self.scope).memo[key] = value
        return value

    def hoist(self, value: ir.Value) -> bool:
        """Move the computation of `value` to the host, if it can run there."""
        needed: dict[ir.Value, None] = {}
        pending = [value]
        while pending:
            if (last := pending[-1]) in self._on_host or last in needed:
                pending.pop()
            elif not _can_hoist(last.owner):
                return False
            elif missing := [
                v for v in last.owner.operands if v not in self._on_host and v not in needed
            ]:
                pending += missing
            else:
                needed[pending.pop()] = None
        for result in needed:
            result.owner.move_before(self._host_end)
        self._on_host.update(needed)
        return True

    def needs_program(self) -> None:
        """Note that a tile or an access is built here."""
        if any(scope.kind == "combiner" for scope in self.scopes):
            raise Error("a combiner works on scalars: it cannot use tiles or arrays")
        if self._outside_grids is None and all(scope.kind != "grid" for scope in self.scopes):
            self._outside_grids = self.locate()

    def _finish(self) -> None:
        if self._has_grid and self._outside_grids is not None:
            raise Error(
                "a kernel with a grid can use tiles and access arrays only inside a grid",
                remedy="move this into the grid",
                spans=self._outside_grids,
            )
        self.emit("func.return", [], self.results)
        self._host_end.erase()
        results = [result.type for result in self.results]
        type = ir.FunctionType.get(list(self._function.entry_block.arguments.types), results)
        self._function.attributes["function_type"] = ir.TypeAttr.get(type)
        self._function.attributes["arg_attrs"] = to_attribute(self._arguments)
        outlining.outline_helpers(self._function)
        try:
            self.module.operation.verify()
        except ir.MLIRError as error:
            first = error.error_diagnostics[0]
            raise Error(first.message, spans=to_spans(first.location)) from None


def _can_hoist(op: ir.OpView | ir.Block) -> bool:
    return runs_on_host(op) and len(op.results) == 1 and effects(op) == Effect.NONE


@contextmanager
def helper(name: str) -> Iterator[None]:
    """The ops that are built inside become a private function, and a call to it."""
    with current().helper(name):
        yield
