"""`tw.build`: NineToothed's kernels for a list of configurations, written as C."""

import enum
import inspect
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from tilewright.api import ahead_of_time, arranged
from tilewright.core.errors import Error
from tilewright.core.reporting import for_the_user
from tilewright.runtime.kernel import Kernel

Configuration = tuple[Sequence[Any], Mapping[str, Any], Mapping[str, Any]]


@for_the_user()
def build(
    premake: Callable[..., Any],
    configs: Iterable[Configuration],
    *,
    meta_parameters: Iterable[str] | None = None,
    caller: str | None = None,
    kernel_name: str | None = None,
    output_dir: str | os.PathLike[str] | None = None,
    lazy: bool = False,
) -> Callable[..., None]:
    """Export a kernel for each of `configs`, and give a function that calls the right one.

    A config is the positional and the keyword arguments of `premake`, and then options of `make`.
    `premake` gives an arrangement, an application and tensors. The function takes a kernel's
    arguments, and then those of `premake` that are no `meta_parameters`. Of configs that differ
    only in those and in their options, the cost model picks one. With `lazy`, nothing is written
    before the first call.
    """
    if caller not in (None, "cuda"):
        raise Error(f"`caller` cannot be {caller!r}", remedy="leave it out, or use tw.make")
    folder = ahead_of_time.check_request(kernel_name, output_dir)
    rivals = defaultdict[tuple[Hashable, ...], list[Configuration]](list)
    metas = None if meta_parameters is None else set(meta_parameters)
    for config in configs:
        rivals[_selector(premake, config, metas)].append(config)
    if len(counts := {len(selector) for selector in rivals}) != 1:
        raise Error("`configs` must hold at least one config, and all must have the same options")
    (count,), names = counts, {own: _name(str(kernel_name), own) for own in rivals}
    if len(set(names.values())) < len(names):
        raise Error("two configs would have one name in C", remedy="let them differ in a number")

    def make(config: Configuration) -> Kernel:
        args, kwargs, options = config
        if unknown := options.keys() - {"num_warps", "num_stages", "max_num_configs"}:
            raise Error(f"a config cannot have the option '{min(unknown)}'")
        arrangement, application, tensors = premake(*args, **kwargs)
        return arranged.for_c(arrangement, application, tensors, kernel_name, **options)

    @cache
    def kernels() -> dict[tuple[Hashable, ...], Kernel]:
        found = {}
        for selector, own in rivals.items():
            found[selector] = ahead_of_time.best_of([*map(make, own)])
            ahead_of_time.write(found[selector], folder, names[selector])
        return found

    @for_the_user()
    def launch(*args: Any) -> None:
        split = max(len(args) - count, 0)
        if (kernel := kernels().get(tuple(map(_plain, args[split:])))) is None:
            remedy = f"end the call with one of {', '.join(map(str, rivals))}"
            raise Error(f"{kernel_name} is not built for these arguments", remedy=remedy)
        kernel(*args[:split])

    if not lazy:
        kernels()
    return launch


def _selector(
    premake: Callable[..., Any], config: Configuration, metas: Collection[str] | None
) -> tuple[Hashable, ...]:
    """The last arguments of a call that wants this config."""
    try:
        args, kwargs, options = config
        (bound := inspect.signature(premake).bind(*args, **kwargs)).apply_defaults()
    except (TypeError, ValueError) as error:
        remedy = "a config is (args, kwargs, options), where `premake` takes the first two"
        raise Error(f"cannot use the config {config!r}: {error}", remedy=remedy) from None
    if unknown := {*(metas or ())} - bound.arguments.keys():
        raise Error(f"`premake` has no parameter '{min(unknown)}'")
    values = [value for name, value in bound.arguments.items() if name not in (metas or ())]
    return tuple(map(_plain, [*values, *(options.values() if metas is None else ())]))


def _plain(value: Any) -> Hashable:
    value = value.value if isinstance(value, enum.Enum) else value
    return value if isinstance(value, int | float | None) else str(value)


def _name(stem: str, selector: Sequence[Hashable]) -> str:
    parts = (re.sub(r"\W", "_", str(part).replace("-", "m"), flags=re.ASCII) for part in selector)
    return "_".join([stem, *parts])
