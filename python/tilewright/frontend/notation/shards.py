"""A whole-axis kernel on one shard of its arrays. Its coordinates and sizes are the whole's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import tilewright.language as tl
from tilewright import builder as build
from tilewright.core import dtypes
from tilewright.core.sources import Argument, Binding
from tilewright.frontend.notation.dense import DenseSource
from tilewright.frontend.notation.plans import Keyword
from tilewright.frontend.notation.program import Program


def offset_keyword(axis: str) -> str:
    return f"{axis}.offset"


def size_keyword(axis: str) -> str:
    return f"{axis}.size"


class ShardedSource:
    """For each of `axes` a call has two more keywords: where its shard starts, and the size."""

    is_differentiable = True

    def __init__(self, whole: DenseSource, axes: tuple[str, ...]) -> None:
        self.name, self._whole, self._axes = whole.name, whole, axes

    def bind(self, args: Sequence[Argument], kwargs: Mapping[str, Argument]) -> Binding:
        whole, rest = self._whole, dict(kwargs)
        names = (keyword(axis) for axis in self._axes for keyword in (offset_keyword, size_keyword))
        own = {name: rest.pop(name) for name in names}
        plan = whole.plan(args, rest)
        traced = whole.traced(plan, _on_shards(whole.program), self._axes)
        return whole.binding(replace(plan, arguments={**plan.arguments, **own}), traced)


class _OnShards(Program):
    def __init__(self, *given: Any) -> None:
        super().__init__(*given[:-1])
        self._sharded: Sequence[str] = given[-1]

    def declare(self) -> None:
        super().declare()
        self._offsets = {axis: self._scalar(offset_keyword(axis)) for axis in self._sharded}
        self._wholes = {axis: self._scalar(size_keyword(axis)) for axis in self._sharded}
        for name, keyword in self.plan.keywords:
            if name in self._wholes and keyword == Keyword():
                self.keywords[name] = self._wholes[name]

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        result = super().call(function, args, kwargs)
        if function is tl.size or function is tl.index:
            (axis,) = *args, *kwargs.values()
            if axis in self._sharded:
                return self._wholes[axis] if function is tl.size else result + self._offsets[axis]
        return result

    def _scalar(self, name: str) -> Any:
        self.declared.append(("keyword", name))
        return build.scalar(name, dtypes.int64, weak=True)


@cache
def _on_shards(program: type[Program]) -> type[Program]:
    return _OnShards if program is Program else type("OnShards", (_OnShards, program), {})
