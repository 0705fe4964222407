"""`tw.Builder`: a kernel made op by op."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from types import TracebackType
from typing import Any, ParamSpec, Self, TypeAlias, TypeVar, overload

import tilewright.builder as build
from tilewright.builder.jagged_axes import JaggedArray
from tilewright.builder.values import SizeLike, ValueLike
from tilewright.compiler.signature import ModuleSource
from tilewright.core import dtypes, places, symbolic
from tilewright.core.errors import Error, placed
from tilewright.core.reporting import for_the_user
from tilewright.core.symbolic import Size
from tilewright.core.symbols import Symbol, as_size
from tilewright.runtime.jagged import index_dtype
from tilewright.runtime.kernel import Kernel

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_PYTHON_TYPES: dict[object, dtypes.DType] = {int: dtypes.int64, float: dtypes.float64}
_NO_STATE: Any = object()


class Builder:
    """Builds a kernel from the operations that run inside its `with` block.

        with tw.Builder("add") as b:
            x, y, out = (b.array(name, ["n"], tw.float32) for name in ("x", "y", "out"))
            out.store(x.load() + y.load())
        add = b.kernel

    Python runs the block once, so its own `for` and `if` unroll and choose at build time. Values
    take Python's operators and the functions of `tilewright.language`.
    """

    Value: TypeAlias = build.Value
    """A scalar or a tile."""
    View: TypeAlias = build.View
    """An array, or an arrangement of one."""

    def __init__(self, name: str = "kernel") -> None:
        with for_the_user():
            self._name = _identifier(name, "a kernel")
        self._tracer: build.Tracer | None = None
        self._kernel: Kernel | None = None

    def __enter__(self) -> Self:
        with for_the_user():
            if self._tracer is not None:
                raise Error("a builder makes one kernel", remedy="make a new tw.Builder")
        locate = functools.partial(places.of_stack, places.users_frame())
        self._tracer = build.Tracer(self._name, locate=locate).__enter__()
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        assert self._tracer is not None
        if isinstance(error, Error):
            for_the_user().__exit__(kind, placed(error, places.of_traceback(traceback)), traceback)
        with for_the_user():
            self._tracer.__exit__(kind, error, traceback)
            if error is None:
                self._kernel = Kernel(ModuleSource(self._tracer.module))

    @property
    def kernel(self) -> Kernel:
        """What the block built. It takes the arguments in the order in which they were declared."""
        with for_the_user():
            if self._kernel is None:
                raise Error("there is no kernel until the builder's `with` block has ended")
        return self._kernel

    def array(
        self,
        name: str,
        shape: Sequence[int | str | Symbol | None],
        dtype: object,
        *,
        other: ValueLike | None = None,
    ) -> build.View:
        """Declare an array argument. Out of bounds and in padding it reads as `other`, or else 0.

        Each size is a number, a name, or `None` for any size. Sizes with one name must be equal.
        """
        self._check_active()
        if not isinstance(shape, tuple | list):
            raise Error(f"a shape must be a tuple or a list, not {shape!r}")
        sizes = [*map(_array_size, shape)]
        return build.array(_identifier(name, "an argument"), sizes, dtypes.as_dtype(dtype), other)

    def jagged(
        self,
        name: str,
        shape: Sequence[int | str | Symbol | None],
        dtype: object,
        *,
        offsets: object = dtypes.int64,
        lengths: object = None,
        other: ValueLike | None = None,
    ) -> JaggedArray:
        """Declare a `tw.Jagged` argument. Its `shape` has the batch, the jagged axis, and the rest.

        `offsets` is the type of its offsets, and `lengths` that of its lengths, if it has any.
        `x[row]` is a view of one row, and `x.batch` the number of rows.
        """
        self._check_active()
        if not isinstance(shape, tuple | list) or len(shape) < 2:
            raise Error(f"a jagged shape needs a batch and a jagged axis, which {shape!r} lacks")
        indices = index_dtype(offsets), None if lengths is None else index_dtype(lengths)
        sizes, name = [*map(_array_size, shape)], _identifier(name, "an argument")
        return JaggedArray.declare(name, sizes, dtypes.as_dtype(dtype), 1, indices, other)

    def scalar(self, name: str, dtype: object) -> build.Value:
        """Declare a scalar argument: `int`, `float`, `bool` or a dtype. It never widens a tile."""
        self._check_active()
        dtype = _PYTHON_TYPES.get(dtype, dtype) if isinstance(dtype, type) else dtype
        return build.scalar(_identifier(name, "an argument"), dtypes.as_dtype(dtype), weak=True)

    def grid(self, *counts: SizeLike) -> AbstractContextManager[tuple[build.Value, ...]]:
        """Run a `with` block once for each position below `counts`, in any order or at once.

        A kernel with no grid is one program over whole axes, which the compiler cuts up.
        """
        self._check_active()
        return build.grid(counts)

    @overload
    def loop(
        self,
        start: SizeLike,
        stop: SizeLike,
        body: Callable[[build.Value], object],
        *,
        step: SizeLike = 1,
        unroll: bool = False,
    ) -> None: ...

    @overload
    def loop(
        self,
        start: SizeLike,
        stop: SizeLike,
        body: Callable[[build.Value, Any], Result],
        state: object,
        *,
        step: SizeLike = 1,
        unroll: bool = False,
    ) -> Result: ...

    def loop(
        self,
        start: SizeLike,
        stop: SizeLike,
        body: Callable[..., Any],
        state: object = _NO_STATE,
        *,
        step: SizeLike = 1,
        unroll: bool = False,
    ) -> Any:
        """`for i in range(start, stop, step): state = body(i, state)`, or `body(i)` with no state.

        The state is a value, or tuples, lists and dicts of values. Each takes the promoted type
        and broadcast shape of all that it holds, so `body` may be called more than once.
        With `unroll`, the bounds must be constants, and `i` is a Python integer.
        """
        self._check_active()

        def stateless(index: build.Value, _: None) -> None:
            body(index)

        iteration: Callable[..., Any] = stateless if state is _NO_STATE else body
        initial = None if state is _NO_STATE else state
        if unroll:
            return build.unroll(build.Range(start, stop, step), iteration, initial)
        return build.for_loop(start, stop, step, iteration, initial)

    def while_loop(
        self, condition: Callable[[Any], ValueLike], body: Callable[[Any], Result], state: Any
    ) -> Result:
        """`while condition(state): state = body(state)`. The state is as in `loop`."""
        self._check_active()
        result: Result = build.while_loop(condition, body, state)
        return result

    def branch(
        self,
        condition: ValueLike,
        then: Callable[[], Result],
        otherwise: Callable[[], Any] = lambda: None,
    ) -> Result:
        """`then() if condition else otherwise()`, for a scalar condition. Only one side runs."""
        self._check_active()
        return build.branch(condition, then, otherwise)

    @staticmethod
    def helper(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        """Make each call of `function` a `func.call`. It takes and returns whatever it likes."""

        @functools.wraps(function)
        def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
            with build.helper(getattr(function, "__name__", "helper")):
                return function(*args, **kwargs)

        return call

    def require(self, condition: ValueLike, message: str) -> None:
        """Stop with `message` unless `condition` holds in every data element.

        A condition on sizes and integer arguments is checked before the launch, unless it stands
        in a loop or a branch.
        """
        self._check_active()
        build.require(condition, str(message))

    def _check_active(self) -> None:
        with for_the_user():
            if self._tracer is None or not self._tracer.is_current:
                raise Error(f"this works only inside the `with` block that builds '{self._name}'")


def _identifier(name: object, what: str) -> str:
    if not isinstance(name, str) or not name.isidentifier():
        raise Error(f"the name of {what} must be an identifier, not {name!r}")
    return name


def _array_size(size: object) -> "Size | None":
    if isinstance(size, str):
        return symbolic.variable(_identifier(size, "a size"))
    if isinstance(size, build.Value):
        return build.as_size(size)
    return None if size is None else as_size(size)
