"""Where Triton keeps `libdevice`, so that an import of it changes only in its package."""

from tilewright.language import libdevice

__all__ = ["libdevice"]
