"""What a profiler calls the kernels of the ops."""

from collections.abc import Callable

import tilewright as tw


def titled(title: str) -> Callable[[tw.Kernel], tw.Kernel]:
    """To rename a kernel's body would orphan its stored tuning results."""

    def name(kernel: tw.Kernel) -> tw.Kernel:
        kernel._traces.source.title = title  # type: ignore[attr-defined]
        return kernel

    return name
