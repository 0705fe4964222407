"""The `tile` and `tt` dialects, declared in Python and registered with MLIR."""
