"""Tuning results: in memory, in the cache, and in a text file that can be shipped."""

import json
import os
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Self, get_origin

from tilewright.cache import store
from tilewright.core.errors import Error, Span
from tilewright.core.reporting import for_the_user, warn
from tilewright.tuning.choices import LEVELS, Choices

_FORMAT, _VERSION = "tilewright-tuning", 1


@dataclass(frozen=True)
class Result:
    """What tuning found for one kernel, on one GPU, for one bucket of sizes."""

    name: str
    card: str
    sizes: dict[str, int]
    """The bucket: each size, rounded up to a power of two."""
    level: str
    config: dict[str, Any]
    """The fastest, as keywords for `kernel.configure`."""
    trials: list[dict[str, Any]]
    """Each candidate's `config`, with its `microseconds` or why it was `dropped`."""
    key: str

    @classmethod
    def from_json(cls, entry: Any) -> Self:
        for field in fields(cls):
            kind: Any = get_origin(field.type) or field.type
            if not isinstance(entry, dict) or not isinstance(entry.get(field.name), kind):
                raise Error(f"a result needs a {kind.__name__} named '{field.name}'")
        if entry["level"] not in LEVELS:
            raise Error(f"a result has the unknown level {entry['level']!r}")
        if not all(map(_is_trial, entry["trials"])):
            raise Error("a trial needs a 'config', and its 'microseconds' or why it was 'dropped'")
        Choices().updated(entry["config"])
        return cls(**{field.name: entry[field.name] for field in fields(cls)})


def _is_trial(trial: Any) -> bool:
    match trial:
        case {"config": dict(), "microseconds": int() | float()}:
            return "dropped" not in trial
        case {"config": dict(), "dropped": str(reason)}:
            return bool(reason)
    return False


_loaded: dict[str, Result] = {}
_unused: set[str] = set()
"""The keys of the loaded results that no call has matched, and no warning has named."""
_tuned: dict[str, Result] = {}


def find(key: str, level: str, toolchain: str) -> Result | None:
    """A result from a loaded file, or else one that was tuned at `level` or above."""
    if key in _loaded:
        _unused.discard(key)
    if key in _loaded or level == "off":
        return _loaded.get(key)
    if key not in _tuned and (entry := store.read("tuning", key, toolchain)):
        _tuned[key] = Result.from_json(entry[0])
    result = _tuned.get(key)
    return result if result and LEVELS.index(result.level) >= LEVELS.index(level) else None


def report_if_outdated(name: str, gpu: str, sizes: dict[str, int]) -> None:
    """For a call that no loaded result matches. Warn once of any that seems meant for it."""
    alike = {k for k, r in list(_loaded.items()) if (r.name, r.card, r.sizes) == (name, gpu, sizes)}
    if alike & _unused:
        _unused.difference_update(alike)
        warn(
            f"{name}: a loaded tuning result for sizes up to {sizes} does not apply. It is for "
            "another version of the kernel, or other dtypes, strides or options. Tune it again."
        )


def keep(result: Result, toolchain: str) -> None:
    _tuned[result.key] = result
    store.write("tuning", result.key, asdict(result), toolchain=toolchain)


def results() -> list[Result]:
    """Every result that the cache holds, that this process found, or that it loaded."""
    cached = {entry["key"]: Result.from_json(entry) for entry in store.read_all("tuning")}
    known = (cached | _tuned | _loaded).values()
    return sorted(known, key=lambda result: (result.name, result.card, result.key))


@for_the_user()
def save(path: str | os.PathLike[str]) -> int:
    """Write `results()` to a text file, and give their number."""
    entries = [asdict(result) for result in results()]
    text = json.dumps({"format": _FORMAT, "version": _VERSION, "results": entries}, indent=1)
    try:
        _as_path(path).write_text(text + "\n", encoding="utf-8")
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None
    return len(entries)


@for_the_user()
def load(path: str | os.PathLike[str]) -> int:
    """Use the results in a file that `save` wrote, at every level, and give their number."""
    path = _as_path(path)
    try:
        found = _parse(json.loads(path.read_bytes()))
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    except json.JSONDecodeError as error:
        spans = [Span(str(path), error.lineno, error.colno, error.colno + 1)]
        raise Error(f"not a tuning file: {error.msg}", spans=spans) from None
    except (ValueError, RecursionError):
        raise Error(f"{path}: not a tuning file") from None
    except Error as error:
        raise Error(f"{path}: {error.message}", remedy=error.remedy) from None
    _loaded.update({result.key: result for result in found})
    _unused.update(result.key for result in found)
    return len(found)


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise Error(f"expected the path of a file, not {path!r}")
    return Path(path)


def _parse(document: Any) -> list[Result]:
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise Error("not a tuning file", remedy="write one with tw.tuning.save")
    if type(version := document.get("version")) is not int or version < 1:
        raise Error(f"its version must be a positive integer, not {version!r}")
    if version > _VERSION:
        message = f"it has format version {version}, but this release reads up to {_VERSION}"
        raise Error(message, remedy="upgrade Tilewright, or tune and save again with this release")
    if not isinstance(document.get("results"), list):
        raise Error("it needs a list named 'results'")
    return [Result.from_json(entry) for entry in document["results"]]
