"""The state of an evaluation: what one trace shares, and the variables of each call."""

import ast
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from inspect import Signature
from types import BuiltinMethodType, FunctionType
from typing import Any, TypeAlias

from tilewright.builder import UNSET, TooLongError, is_runtime
from tilewright.core.errors import Error, Span, placed
from tilewright.core.limits import MAX_CALL_DEPTH, MAX_RECURSIONS, MAX_STEPS
from tilewright.core.sources import MISSING
from tilewright.core.symbols import Symbol
from tilewright.frontend.bodies import spellings
from tilewright.frontend.bodies.dependencies import Dependencies, is_constant
from tilewright.frontend.bodies.flow import Names
from tilewright.frontend.bodies.functions import Definition
from tilewright.frontend.bodies.objects import MUTABLE, Snapshot, elements, parts, reachable

# Variables of our own. Their names cannot be a user's, and read well in an error.
JUMP = "the pending jump"
RESULT = "the return value"

Loop: TypeAlias = ast.For | ast.While
Origins: TypeAlias = Mapping[int | str, str]
"""The caller's variable behind some arguments, by keyword or by position from the end."""


class Jump(IntEnum):
    """The value of `JUMP`, which is a run-time one after a run-time branch."""

    NONE = 0
    CONTINUE = 1
    BREAK = 2
    RETURN = 3


@dataclass(frozen=True)
class Unreadable:
    """What a variable holds when only some run-time paths set it."""

    message: str
    remedy: str | None = None


class Conventions:
    """What one kind of kernel adds to Python. By default, nothing."""

    assignments_store = False
    """Whether assigning to a parameter stores to its view, or else reaches the caller."""

    def size(self, symbol: Symbol) -> Any:
        """The integer that a captured symbol stands for."""
        raise Error(f"this kernel has no value for the symbol {symbol}")

    def check_dot(self, lhs: object, rhs: object) -> None:
        """Sees the operands of each dot before they are loaded."""

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Call a function of the language."""
        return function(*args, **kwargs)


@dataclass
class Lessons:
    """What earlier attempts at a trace found out."""

    unrolled: set[Loop] = field(default_factory=set)
    """The loops that did not work as run-time loops."""
    rebound: dict[Loop, Names] = field(default_factory=dict)
    """The variables that a helper in each loop assigns."""


class StartOver(BaseException):
    """There is a new lesson, and the IR so far was built without it."""


class Evaluation(ABC):
    """One attempt at a trace."""

    def __init__(self, conventions: Conventions, lessons: Lessons, place: Span) -> None:
        self.conventions, self.lessons = conventions, lessons
        self.place = place
        """Where to locate what is built outside any body."""
        self.dependencies = Dependencies()
        self.frames: list[Frame] = []
        self.suspects: dict[Loop, tuple[bool, int]] = {}
        """Run-time loops that could be unrolled: whether each is finished, and its iterations."""
        self.is_over = False
        self.prints_or_asserts = False
        self.steps = self._recursions = 0
        self._frozen: list[dict[int, object]] = []

    @abstractmethod
    def call(
        self,
        function: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        origins: Origins | None = None,
    ) -> Any: ...

    def spans(self) -> tuple[Span, ...]:
        return tuple(frame.span for frame in reversed(self.frames)) or (self.place,)

    def located(self, error: Exception) -> Error:
        """What Python or the builder raised just now, as an error at the user's line."""
        if isinstance(error, RecursionError):
            return self.too_deep()
        if not isinstance(error, Error):
            remedy = spellings.for_keyword(error)
            cause, error = error, Error(f"{type(error).__name__}: {error}", remedy=remedy)
            error.__cause__ = cause
        return placed(error, self.spans())

    def too_deep(self) -> Error:
        (definition, calls), *_ = Counter(frame.definition for frame in self.frames).most_common()
        message = f"the recursion of `{definition.name}` does not end at compile time"
        message += f", within {MAX_CALL_DEPTH} calls"
        if calls == 1:
            message = f"calls nest too deep: the limit is {MAX_CALL_DEPTH}"
        return TooLongError(message, remedy="use a loop", spans=[*dict.fromkeys(self.spans())])

    def count_call(self, definition: Definition) -> None:
        if len(self.frames) > MAX_CALL_DEPTH:
            raise self.too_deep()
        self._recursions += any(frame.definition is definition for frame in self.frames)
        if self._recursions > MAX_RECURSIONS:
            message = f"the recursion of `{definition.name}` makes over {MAX_RECURSIONS:,} calls"
            raise TooLongError(message, remedy="use a loop", spans=[*dict.fromkeys(self.spans())])

    def step(self, ahead: int = 0) -> None:
        """Count one step, knowing that about `ahead` more will follow."""
        self.steps += 1
        self.expect_steps(self.steps + ahead)

    def expect_steps(self, total: int) -> None:
        if total > MAX_STEPS:
            message = f"unrolling takes this kernel past {MAX_STEPS:,} statements"
            raise TooLongError(message, remedy="use a run-time loop")

    @property
    def is_conditional(self) -> bool:
        """Whether the code at hand is in a run-time loop or branch."""
        return bool(self._frozen)

    @contextmanager
    def region(self) -> Iterator[None]:
        """The body of a run-time loop or branch. It is evaluated once, however often it runs."""
        reached = reachable(self.frames, self._parts)
        is_outside = self.dependencies.is_outside
        before = [
            Snapshot(v) for v in reached.values() if isinstance(v, MUTABLE) and not is_outside(v)
        ]
        self._frozen.append(reached)
        try:
            yield
        finally:
            self._frozen.pop()
        # `expect_mutable` knows the line, but cannot foresee what native code will change.
        for snapshot in before:
            if snapshot.has_changed():
                raise _changed_in_a_region(snapshot.holder)

    def expect_mutable(self, value: object) -> None:
        if not isinstance(value, (*MUTABLE, Iterator)):
            return
        if self.dependencies.is_outside(value):
            message = f"a kernel cannot change a {type(value).__name__} from outside it"
            raise Error(message, remedy="use a copy")
        if any(id(value) in reached for reached in self._frozen):
            raise _changed_in_a_region(value)

    def _parts(self, value: object) -> Iterable[object]:
        if isinstance(value, Frame):
            return (*value.variables.values(), value.parent)
        if isinstance(value, Closure):
            return (value.parent,)
        is_method = isinstance(value, BuiltinMethodType)
        is_leaf = self.dependencies.is_outside(value) or (is_constant(value) and not is_method)
        return () if is_leaf else parts(value)


def _changed_in_a_region(value: object) -> Error:
    kind = type(value).__name__
    message = f"a run-time loop or branch cannot change a {kind} that was made before it"
    return Error(message, remedy="assign a new tuple to a variable, or use tl.static_range")


@dataclass(eq=False, repr=False)
class Closure:
    """A function that a kernel can call. Native code, such as `map`, can call it too."""

    evaluation: Evaluation
    definition: Definition
    signature: Signature
    owner: FunctionType
    """The Python function whose globals and cells it sees: itself, or the one it is nested in."""
    parent: "Frame | None" = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.evaluation.is_over:  # It was kept, as the reference of inline assembly is.
            return self._native(*args, **kwargs)
        return self.evaluation.call(self, args, kwargs)

    def __repr__(self) -> str:
        return f"the function `{self.definition.name}` of line {self.definition.node.lineno}"

    def __getattr__(self, name: str) -> str:
        if name not in ("__name__", "__qualname__"):
            raise AttributeError(f"a function has no attribute {name!r}")
        return self.definition.name

    @cached_property
    def cells(self) -> dict[str, Any]:
        return dict(zip(self.owner.__code__.co_freevars, self.owner.__closure__ or (), strict=True))

    @cached_property
    def _native(self) -> Any:
        if self.parent is None:
            return self.owner
        node, file = self.definition.node, self.definition.file
        names = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
        visible = {name: self.parent.peek(name) for name in names}
        scope = {name: value for name, value in visible.items() if value is not MISSING}
        if isinstance(node, ast.Lambda):
            return eval(compile(ast.Expression(node), file, "eval"), scope)
        exec(compile(ast.Module([node], []), file, "exec"), scope)
        return scope[node.name]


class Frame:
    """The variables of one call, or of one comprehension."""

    def __init__(
        self, closure: Closure, variables: dict[str, Any], names: Names, parent: "Frame | None"
    ) -> None:
        self.closure, self.definition = closure, closure.definition
        self.evaluation = closure.evaluation
        self.variables, self.names, self.parent = variables, names, parent
        self.node: ast.stmt | ast.expr = closure.definition.node
        """What is being evaluated."""
        self.statement: ast.stmt = closure.definition.body[0]
        self.returns: set[bool] = set()
        """For the `return`s so far, whether they had a value."""
        self.outputs: Names = frozenset()
        """The parameters that stand for a view, so that assigning to them stores."""
        self.unrolling: list[tuple[ast.For, int]] = []
        """The loops being unrolled, each with its iterations if all are sure to run, or 0."""

    @property
    def span(self) -> Span:
        return self.definition.span(self.node)

    @property
    def hidden(self) -> Names:
        return frozenset(self.variables.keys() - self.names)

    def peek(self, name: str) -> Any:
        """What `name` holds, or `MISSING`."""
        if name in self.names:
            return self.variables.get(name, MISSING)
        if self.parent is not None:
            return self.parent.peek(name)
        if name in self.closure.cells:
            return self.evaluation.dependencies.read_cell(self.closure.cells[name])
        return self.evaluation.dependencies.read_global(self.closure.owner, name)

    def read(self, name: str) -> Any:
        value = self.peek(name)
        if value is MISSING:
            fault = "is read before it is set" if name in self.names else "is not defined"
            raise Error(f"`{name}` {fault}")
        if isinstance(value, Unreadable):
            raise Error(value.message, remedy=value.remedy)
        return value

    def write(self, name: str, value: Any) -> None:
        if name in self.outputs:
            is_helper = self is not self.evaluation.frames[0]
            if is_helper and self.definition.may_mean_a_copy(self.statement, name):
                raise Error(
                    f"`{name}` is a view of the caller's array, so this would overwrite the array",
                    remedy=f"give the new value another name; to store it too, assign that to "
                    f"`{name}` last",
                )
            self.variables[name].store(value)
        elif name not in self.names and self.parent is not None:
            self.parent.write(name, value)
        else:
            self.variables[name] = value
            slot = for_caller(name)
            if slot in self.variables and name in self.definition.abandoned(self.statement):
                self.variables[slot] = value

    def is_set(self, name: str) -> bool:
        return not isinstance(self.variables.get(name, Unreadable("")), Unreadable)


def for_caller(parameter: str) -> str:
    """The hidden variable that holds what the caller's variable is to become."""
    return f"the caller's {parameter}"


def initial_variables() -> dict[str, Any]:
    return {JUMP: Jump.NONE.value, RESULT: UNSET}


def holds_runtime(value: object) -> bool:
    return is_runtime(value) or any(map(holds_runtime, elements(value)))
