"""What a user may pin, and the checks on it."""

import dataclasses
import numbers
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self

from tilewright.compiler.user_passes import UserPasses
from tilewright.core.errors import Error
from tilewright.core.limits import MAX_TILE_ELEMENTS
from tilewright.core.targets import CONSUMER_WARPS, WARPS
from tilewright.ir.tile import Config

LEVELS = ("off", "quick", "full")


def _count(most: int) -> tuple[Callable[[Any], bool], str]:
    def accepts(value: Any) -> bool:
        return type(value) is int and 1 <= value <= most

    return accepts, f"an integer from 1 to {most}"


_WARP_COUNTS = "1, 2, 4, 8, 16 or 32, or with warp specialisation 12"
_FLAG = (lambda value: isinstance(value, bool)), "True or False"
ASKED_LEVEL: ContextVar[str | None] = ContextVar("level", default=None)
"""Of tuning, for the calls within one of a compiled model."""

_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "warps": (lambda n: type(n) is int and n in WARPS + CONSUMER_WARPS, _WARP_COUNTS),
    "stages": _count(32),
    "band": _count(2**16),
    "splits": _count(1024),
    "repack": _FLAG,
    "persistent": _FLAG,
    "bulk_copies": _FLAG,
    "warp_specialize": _FLAG,
    "stream_k": _FLAG,
    "recompute": _FLAG,
    "scratch": _FLAG,
    "tuning": (lambda level: isinstance(level, str) and level in LEVELS, "off, quick or full"),
}
_TILE_RULE = _count(MAX_TILE_ELEMENTS)
_INTERPRET_RULE = (lambda v: isinstance(v, str) and v in ("source", "lowered")), "source or lowered"
_LIMITABLE = ("warps", "stages")
"""The options that also take several values."""


def _is_integer(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _checked(name: str, value: Any, rule: tuple[Callable[[Any], bool], str]) -> Any:
    if _is_integer(value):
        value = int(value)
    accepts, wanted = rule
    if not accepts(value):
        raise Error(f"{name} cannot be {value!r}", remedy=f"it must be {wanted}")
    return value


def _values(name: str, setting: Any) -> list[int]:
    is_several = isinstance(setting, Iterable) and not isinstance(setting, str)
    if not (values := list(setting) if is_several else [setting]):
        raise Error(f"{name} needs at least one value")
    return sorted({_checked(name, value, _RULES[name]) for value in values})


@dataclass(frozen=True)
class Choices:
    pinned: Config = field(default_factory=Config)
    tuning: str | None = None
    max_candidates: int | None = None
    allowed: Mapping[str, list[int]] = field(default_factory=dict)
    """For an option that is limited but not pinned, the values that it may take."""
    bare: frozenset[str] = field(default=frozenset(), compare=False)
    """The options that were given without `tiles=`, and so may have been meant for tiles."""
    passes: UserPasses = field(default_factory=UserPasses)
    interpret: str = "source"
    deterministic: bool = False
    """Whether its derived gradient must repeat bit for bit."""
    target: str | None = None
    """What to compile for where no GPU decides."""
    suggested: Config | None = None
    """The config to use if it suits the call. It may say more than `pinned` can."""

    def following(self, config: Config) -> Self:
        """With `config` as it is where it suits a call, and else with its options pinned."""
        return dataclasses.replace(self.updated(as_options(config)), suggested=config)

    @property
    def level(self) -> str:
        level = self.tuning or ASKED_LEVEL.get() or os.environ.get("TILEWRIGHT_TUNING") or "quick"
        return str(_checked("TILEWRIGHT_TUNING", level, _RULES["tuning"]))

    def updated(self, options: Mapping[str, Any]) -> Self:
        """With `options` as well. One that is not a field of the config names a tile."""
        given = {name: value for name, value in options.items() if value is not None}
        compiling = self._compiling(given)
        suggested = self.suggested if given.keys() <= {"tuning"} else None
        named = given.keys() & _RULES.keys()
        bare = self.bare - named if "tiles" in given else self.bare | named
        tiles = given.pop("tiles", {})
        if not isinstance(tiles, Mapping) or not all(isinstance(name, str) for name in tiles):
            raise Error(f"tiles cannot be {tiles!r}", remedy="map names to tile sizes")
        tiles = {**tiles, **{name: size for name, size in given.items() if name not in _RULES}}
        tiles = {name: _checked(f"tile '{name}'", n, _TILE_RULE) for name, n in tiles.items()}
        limits = {name: _values(name, given.pop(name)) for name in _LIMITABLE if name in given}
        fields = {k: _checked(k, given[k], rule) for k, rule in _RULES.items() if k in given}
        fields |= {name: values[0] if len(values) == 1 else None for name, values in limits.items()}
        allowed = {name: v for name, v in {**self.allowed, **limits}.items() if len(v) > 1}
        tuning = fields.pop("tuning", self.tuning)
        pinned = dataclasses.replace(self.pinned, tiles={**self.pinned.tiles, **tiles}, **fields)
        changes: dict[str, Any] = {"pinned": pinned, "allowed": allowed, "bare": bare}
        return dataclasses.replace(self, tuning=tuning, suggested=suggested, **changes, **compiling)

    def _compiling(self, given: dict[str, Any]) -> dict[str, Any]:
        """Take the options that steer the compiler out of `given`. An integer is a tile's size."""
        names = [
            n for n in ("passes", "interpret", "deterministic") if not _is_integer(given.get(n, 0))
        ]
        taken = {name: given.pop(name) for name in names}
        if "passes" in taken:
            taken["passes"] = self.passes.updated(taken["passes"])
        _checked("interpret", taken.get("interpret", self.interpret), _INTERPRET_RULE)
        _checked("deterministic", taken.get("deterministic", False), _FLAG)
        return taken

    def pinned_near(self, config: Config) -> Config:
        """`pinned`, with each limited option at the allowed value nearest to that of `config`."""

        def nearest(values: list[int], wanted: int) -> int:
            return min(values, key=lambda value: max(value / wanted, wanted / value))

        fields: dict[str, Any] = {
            name: nearest(values, getattr(config, name)) for name, values in self.allowed.items()
        }
        return dataclasses.replace(self.pinned, **fields)

    def check_unambiguous(self, tile_names: Collection[str]) -> None:
        if name := min(self.bare.intersection(tile_names), default=None):
            raise Error(
                f"'{name}' is both an option of `configure` and a tile of this kernel",
                remedy=f"write tiles={{'{name}': ...}}, or for the option add tiles={{}}",
            )

    def check_nothing_is_pinned(self) -> None:
        if self.pinned != Config() or self.allowed:
            message = "this IR has its config already, so `configure` cannot pin another"
            raise Error(message, remedy="take the IR from the stage 'source'")

    def check_names(self, tile_names: Collection[str]) -> None:
        for name in self.pinned.tiles:
            if name not in tile_names:
                known = ", ".join([*sorted(tile_names), *_RULES, "passes", "interpret"])
                is_tritons = (own := name.removeprefix("num_")) in _LIMITABLE
                remedy = f"write {own}=" if is_tritons else f"configure one of {known}"
                raise Error(f"this kernel has no tile '{name}'", remedy=remedy)


def as_options(config: Config) -> dict[str, Any]:
    """The keywords with which `configure` pins `config`. The rest follows from the arrays."""
    derived = "resident", "even", "realign"
    fields = {name: value for name, value in vars(config).items() if name not in derived}
    fields["tiles"] = dict(sorted(config.tiles.items()))
    return {name: value for name, value in fields.items() if value is not None}
