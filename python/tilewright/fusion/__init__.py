"""Graphs of array operations: traced from Python or from PyTorch, fused, and run."""
