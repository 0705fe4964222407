"""The `tilewright` command, which looks after the cache and the tuning results."""

import argparse
import importlib.metadata
import sys
import time
from collections.abc import Sequence

from tilewright.cache import store
from tilewright.core.errors import Error
from tilewright.tuning import records


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="tilewright", description=__doc__)
    version = f"tilewright {importlib.metadata.version('tilewright')}"
    parser.add_argument("--version", action="version", version=version)
    topics = parser.add_subparsers(required=True, metavar="TOPIC")
    cache, tuning = (
        topics.add_parser(name, help=help).add_subparsers(required=True, metavar="ACTION")
        for name, help in (("cache", "what is kept on disk"), ("tuning", "what tuning has found"))
    )
    actions = [
        (cache, "directory", _show_directory),
        (cache, "list", _list_entries),
        (cache, "clear", _clear),
        (tuning, "list", _list_results),
        (tuning, "save", _save),
    ]
    for topic, name, run in actions:
        action = topic.add_parser(name, help=run.__doc__)
        action.set_defaults(run=run)
        if run is _save:
            action.add_argument("file")
    options = vars(parser.parse_args(argv))
    try:
        options.pop("run")(**options)
    except Error as error:
        print(f"tilewright: error: {error.message}", file=sys.stderr)
        return 1
    return 0


def _show_directory() -> None:
    """print the cache's folder"""
    print(store.directory())


def _list_entries() -> None:
    """list the entries, most recently used first"""
    entries = store.entries()
    for entry in entries:
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.last_used))
        name = entry.name or "(damaged, or of another format)"
        _print(f"{used}  {entry.size / 1024:8.0f} KiB  {entry.kind}  {name}")
    megabytes = sum(entry.size for entry in entries) / 2**20
    print(f"{len(entries)} entries, {megabytes:.1f} MiB, in {store.directory()}")


def _clear() -> None:
    """delete every entry"""
    print(f"deleted {store.clear()} entries")


def _list_results() -> None:
    """list each result with its candidates"""
    for result in records.results():
        _print(f"{result.name} on {result.card}, {result.level}, sizes up to {result.sizes}")
        for trial in result.trials:
            mark = "*" if trial["config"] == result.config else " "
            outcome = trial.get("dropped") or f"{trial['microseconds']} us"
            _print(f"  {mark} {trial['config']}: {outcome}")


def _save(file: str) -> None:
    """write the results to a file for tw.tuning.load"""
    print(f"saved {records.save(file)} results")


def _print(line: str) -> None:
    """A kernel's name is a user's text, and must not steer the terminal."""
    print("".join(character if character.isprintable() else "?" for character in line))


if __name__ == "__main__":
    sys.exit(main())
