"""The cache on disk, which holds compiled kernels and tuning results."""

from tilewright.cache.store import clear, directory, entries

__all__ = ["clear", "directory", "entries"]
