"""Arranged kernels: `make` and `jit`."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, overload

from tilewright.api import ahead_of_time
from tilewright.core.errors import Error
from tilewright.core.reporting import for_the_user
from tilewright.frontend.arranged.source import ArrangedSource
from tilewright.frontend.arranged.tensor import Tensor, twin
from tilewright.runtime.kernel import Kernel
from tilewright.runtime.naming import named_after

Setting = int | Iterable[int] | None

eval = Tensor.eval
subs = Tensor.subs


def make(
    arrangement: Callable[..., Any],
    application: Callable[..., Any],
    tensors: Sequence[object],
    caller: str = "torch",
    kernel_name: str | None = None,
    output_dir: object = None,
    num_warps: Setting = None,
    num_stages: Setting = None,
    max_num_configs: int | None = None,
) -> Kernel:
    """The kernel that runs `application` once for each tile of `arrangement(*tensors)`.

    Constants among `tensors` go to the arrangement as they are.
    One value of `num_warps` or `num_stages` pins it, and several limit the tuner to those. It
    tries at most `max_num_configs` configs. With `caller="cuda"`, the kernel is also exported to
    C, as `kernel_name` in `output_dir`.
    """
    options = kernel_name, num_warps, num_stages, max_num_configs
    if caller != "cuda":
        with for_the_user():
            if output_dir is not None:
                raise Error("only a kernel for C has an `output_dir`", remedy='add caller="cuda"')
        return _kernel(application, _views(arrangement, tensors), caller, *options)
    with for_the_user():
        folder = ahead_of_time.check_request(kernel_name, output_dir)
    kernel = for_c(arrangement, application, tensors, *options)
    with for_the_user():
        ahead_of_time.write(kernel, folder, str(kernel_name))
    return kernel


def for_c(
    arrangement: Callable[..., Any],
    application: Callable[..., Any],
    tensors: Sequence[object],
    kernel_name: str | None,
    num_warps: Setting = None,
    num_stages: Setting = None,
    max_num_configs: int | None = None,
) -> Kernel:
    options = kernel_name, num_warps, num_stages, max_num_configs
    views = _views(arrangement, tensors)
    return _kernel(application, views, "torch", *options, ahead_of_time.AheadOfTime)


def _views(arrangement: Callable[..., Any], tensors: Sequence[object]) -> Sequence[Any]:
    with for_the_user():
        if not isinstance(tensors, Iterable) or isinstance(tensors, Tensor):
            raise Error(f"`tensors` must be a tuple of Tensors, not {tensors!r}")
        sources: list[Any] = []
        for given in tensors:
            is_repeated = any(given is other for other in sources)
            sources.append(twin(given) if is_repeated and isinstance(given, Tensor) else given)
        if sources and not any(isinstance(source, Tensor) for source in sources):
            raise Error(f"`tensors` must hold Tensors, not only {type(sources[0]).__name__}")
        try:
            inspect.signature(arrangement).bind(*sources)
        except TypeError as error:
            raise Error(
                f"cannot call the arrangement with {len(sources)} tensors: {error}"
            ) from None
    views = arrangement(*sources)
    return views if isinstance(views, tuple | list) else (views,)


@overload
def jit(func: Callable[..., Any], **options: Any) -> Kernel: ...
@overload
def jit(func: None = None, **options: Any) -> Callable[[Callable[..., Any]], Kernel]: ...
def jit(
    func: Callable[..., Any] | None = None,
    *,
    caller: str = "torch",
    kernel_name: str | None = None,
    num_warps: Setting = None,
    num_stages: Setting = None,
    max_num_configs: int | None = None,
    **unknown: Any,
) -> Any:
    """Make a kernel of an application whose parameters are annotated with their views.

    It takes the options of `make`.
    """
    options = caller, kernel_name, num_warps, num_stages, max_num_configs

    def decorate(application: Callable[..., Any]) -> Kernel:
        with for_the_user():
            if unknown:
                raise Error(f"`jit` has no option '{min(unknown)}'")
            views = _annotations(application)
        return named_after(_kernel(application, views, *options), application)

    return decorate if func is None else decorate(func)


def _annotations(application: Callable[..., Any]) -> list[Any]:
    if not inspect.isfunction(application):
        raise Error(f"the application must be a Python function, not {application!r}")
    try:
        signature = inspect.signature(application, eval_str=True)
    except NameError as error:
        remedy = "remove `from __future__ import annotations`, or use tw.make"
        raise Error(f"cannot evaluate the annotations: {error}", remedy=remedy) from None
    views = []
    for name, parameter in signature.parameters.items():
        if parameter.annotation is not parameter.empty:
            views.append(parameter.annotation)
        elif parameter.default is parameter.empty:
            remedy = f"write it as `{name}: tw.Tensor(1).tile((BLOCK_SIZE,))`, for example"
            raise Error(f"the parameter '{name}' has no view", remedy=remedy)
    return views


def _kernel(
    application: Callable[..., Any],
    views: Sequence[Any],
    caller: str,
    name: str | None,
    warps: Setting,
    stages: Setting,
    max_configs: int | None,
    kind: type[Kernel] = Kernel,
) -> Kernel:
    with for_the_user():
        if caller != "torch":
            raise Error(f"`caller` cannot be {caller!r}", remedy="for C, use `kernel.export`")
        if not (name is None or (isinstance(name, str) and name)):
            raise Error(f"`kernel_name` must be a name, not {name!r}")
        if not (max_configs is None or (isinstance(max_configs, int) and max_configs > 0)):
            raise Error(f"`max_num_configs` must be a positive integer, not {max_configs!r}")
        kernel = kind(ArrangedSource(application, views, name), max_candidates=max_configs)
    return kernel.configure(tiles={}, warps=warps, stages=stages)
