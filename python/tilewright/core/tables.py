"""Tables in memory, which must not grow without end."""

from collections.abc import Hashable
from typing import TypeVar

TABLE_SIZE = 1024
"""The most traces, variants or plans that one table holds."""

_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")


def insert(table: dict[_Key, _Value], key: _Key, value: _Value) -> _Value:
    """Add an entry to a table. A full one first loses its older half."""
    if len(table) >= TABLE_SIZE and key not in table:
        for old in list(table)[: TABLE_SIZE // 2]:
            table.pop(old, None)
    table[key] = value
    return value
