"""Graphs of array operations, which the builder makes from values that stand for whole arrays."""
