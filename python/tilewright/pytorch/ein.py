"""An `ein` operation under `torch.compile`, which must not read the code that makes it."""

from collections.abc import Mapping
from typing import Any

import torch

from tilewright.ein._calls import TABLES
from tilewright.pytorch import dynamo
from tilewright.runtime import handles


def call(table: int, description: str, arrays: tuple[Any, ...], keywords: Mapping[str, Any]) -> Any:
    return dynamo.call(_handle(table, description), arrays, keywords)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _handle(table: int, description: str) -> str:
    return handles.register(TABLES[table][description])
