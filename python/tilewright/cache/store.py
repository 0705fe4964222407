"""The cache on disk. Any failure to read is a miss, and any failure to write is harmless.

An entry is one file: a line with the format and a checksum, a line of JSON, and then raw blobs.
It is written under a temporary name and renamed, so no reader sees half of it.
"""

import fcntl
import hashlib
import json
import logging
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

from tilewright.core.errors import Error

Kind: TypeAlias = Literal["kernel", "tuning", "choice", "graph"]

_FORMAT = b"tilewright-cache 1"
_FILE_NAME = re.compile(
    r"(?P<key>[0-9a-f]{32})\.(?P<kind>kernel|tuning|choice|graph)(?P<partial>\.\w+\.tmp|\.lock)?"
)
_DEFAULT_MEGABYTES = 1024
_ABANDONED_SECONDS = 3600
_PATIENCE_SECONDS, _POLL_SECONDS = 120, 0.02

_log = logging.getLogger("tilewright")
_room: dict[Path, int] = {}
"""How many more bytes this process may write to a folder before it looks at the total again."""


@dataclass(frozen=True)
class Entry:
    """A file in the cache."""

    path: Path
    kind: str
    """`"kernel"`, `"tuning"`, the `"choice"` of a config for some sizes, or a fused `"graph"`."""
    name: str
    """The name of its kernel, or `""` if the file is damaged or has another format."""
    size: int
    last_used: float


def directory() -> Path:
    """Where compiled kernels and tuning results go."""
    if chosen := os.environ.get("TILEWRIGHT_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))  # noqa: PTH111 (it must not raise without a home)
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(user_cache, "tilewright")


def entries() -> list[Entry]:
    """What the cache holds, most recently used first."""
    found = []
    for path, match, status in _files():
        if not match["partial"]:
            name = str((_load(path) or [{}])[0].get("name", ""))
            found.append(Entry(path, match["kind"], name, status.st_size, status.st_mtime))
    return sorted(found, key=lambda entry: -entry.last_used)


def clear() -> int:
    """Delete the entries and nothing else, and give their number. Loaded kernels stay loaded."""
    paths = [path for path, _, _ in _files()]
    for path in paths:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise Error(f"cannot delete {path}: {error.strerror}") from None
    return len(paths)


def digest(*parts: object) -> str:
    """A key for values whose `repr` is the same in every process."""
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:32]


def read(kind: Kind, key: str, toolchain: str = "") -> tuple[dict[str, Any], list[bytes]] | None:
    """An entry serves only the same code of ours, and the same fingerprint of a back end."""
    path = _path(kind, key, toolchain)
    if entry := _load(path):
        with suppress(OSError):
            os.utime(path)
    return entry


def read_all(kind: Kind) -> Iterator[dict[str, Any]]:
    """The fields of each entry that this build of ours wrote, most recently used last."""
    for path, match, _ in sorted(_files(), key=lambda file: file[2].st_mtime):
        if match["kind"] == kind and (entry := _load(path)):
            fields = entry[0]
            if path == _path(kind, fields.get("key", ""), fields.get("toolchain", "")):
                yield fields


def write(
    kind: Kind,
    key: str,
    fields: Mapping[str, Any],
    blobs: Sequence[bytes] = (),
    toolchain: str = "",
) -> None:
    path, limit = _path(kind, key, toolchain), _limit()
    head = json.dumps(
        [{**fields, "key": key, "toolchain": toolchain}, [len(blob) for blob in blobs]]
    )
    body = b"".join([head.encode(), b"\n", *blobs])
    # Not from `tempfile`, whose files no other user of the folder could read.
    partial = path.with_name(f"{path.name}.{os.urandom(8).hex()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("xb") as file:
                file.write(_header(path, body) + b"\n" + body)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        _log.info("cannot write %s: %s", path, error)
    _room[path.parent] = _room.get(path.parent, 0) - len(body)
    if _room[path.parent] < 0:
        _room[path.parent] = min(_trim(limit), limit // 16)


@contextmanager
def turn(kind: Kind, key: str, toolchain: str = "") -> Iterator[None]:
    """Wait while another process works on an entry, which may then be there.

    This only saves work. So it goes ahead if the folder has no locks, or the other seems stuck.
    """
    path = _path(kind, key, toolchain)
    path, deadline = path.with_name(f"{path.name}.lock"), time.monotonic() + _PATIENCE_SECONDS
    held = None
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        while (held := _try_lock(path)) is None and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        if held is not None:
            with suppress(OSError):
                path.unlink()
            fcntl.flock(held, fcntl.LOCK_UN)  # A forked child would keep it past the close.
            os.close(held)


def _try_lock(path: Path) -> int | None:
    """The system frees it if its process dies. Its last holder may have just removed the file."""
    file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    try:
        with suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(file), path.stat()):
                return os.dup(file)
        return None
    finally:
        os.close(file)


def _hash_sources() -> str:
    package = Path(__file__).parents[1]
    files = [(path.relative_to(package).parts, path.read_bytes()) for path in package.rglob("*.py")]
    return hashlib.sha256(b"".join(text for _, text in sorted(files))).hexdigest()


SOURCES = _hash_sources()
"""Taken on import. After an upgrade, the files are no longer the code that is running."""


def _path(kind: Kind, key: str, toolchain: str = "") -> Path:
    return directory() / f"{digest(key, SOURCES, toolchain)}.{kind}"


def _header(path: Path, body: bytes) -> bytes:
    return b"%s %s" % (_FORMAT, hashlib.sha256(path.name.encode() + body).hexdigest().encode())


def _load(path: Path) -> tuple[dict[str, Any], list[bytes]] | None:
    try:
        header, _, body = path.read_bytes().partition(b"\n")
        if header != _header(path, body):
            return None
        head, _, rest = body.partition(b"\n")
        fields, sizes = json.loads(head)
        blobs = []
        for size in sizes:
            blobs.append(rest[:size])
            rest = rest[size:]
        return dict(fields), blobs
    except (OSError, ValueError, TypeError, RecursionError):
        return None


def _files() -> Iterator[tuple[Path, re.Match[str], os.stat_result]]:
    with suppress(OSError):
        for path in list(directory().iterdir()):
            if match := _FILE_NAME.fullmatch(path.name):
                with suppress(OSError):  # Another process may have removed it.
                    yield path, match, path.stat()


def _limit() -> int:
    text = os.environ.get("TILEWRIGHT_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", text):
        raise Error(f"TILEWRIGHT_CACHE_MB cannot be {text!r}", remedy="give a number, such as 500")
    return int(float(text) * 2**20)


def _trim(limit: int) -> int:
    """Keep the most recently used entries that fit `limit`, and give the bytes to spare."""
    total = 0
    for path, match, status in sorted(_files(), key=lambda file: -file[2].st_mtime):
        if match["partial"]:
            stays = time.time() - status.st_mtime < _ABANDONED_SECONDS
        else:
            total += status.st_size
            stays = total <= limit
        if not stays:
            with suppress(OSError):
                path.unlink()
    return max(limit - total, 0)
