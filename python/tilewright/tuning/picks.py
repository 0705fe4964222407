"""The config that earlier calls like this one ended with, which saves asking the cost model."""

from tilewright.cache import store
from tilewright.compiler.kernels import Inlined
from tilewright.core.tables import insert
from tilewright.ir.tile import Config


def recall(kernel: Inlined, key: str) -> Config | None:
    if key not in kernel.picks and (entry := store.read("choice", key)):
        fields = entry[0]["config"]
        tuples = {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
        insert(kernel.picks, key, Config(**fields | tuples))
    return kernel.picks.get(key)


def remember(kernel: Inlined, key: str, config: Config) -> None:
    if kernel.picks.get(key) != config:
        insert(kernel.picks, key, config)
        store.write("choice", key, {"name": kernel.signature.name, "config": vars(config)})
