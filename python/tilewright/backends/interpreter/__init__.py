"""The NumPy interpreter, which runs a kernel at any stage of the pipeline."""

from tilewright.backends.interpreter.checks import check_writes
from tilewright.backends.interpreter.partitions import interleaving
from tilewright.backends.interpreter.program import Program, host_text

__all__ = ["Program", "check_writes", "host_text", "interleaving"]
