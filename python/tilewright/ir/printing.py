"""Modules as text."""

from tilewright.core.mlir import ir


def print_ir(module: ir.Module, *, locations: bool = True) -> str:
    """Of a module that is verified already. Doing so again would take longer than printing."""
    return str(module.operation.get_asm(enable_debug_info=locations, assume_verified=True))
