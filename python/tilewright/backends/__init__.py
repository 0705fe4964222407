"""The ways to run a module: the NumPy interpreter, and Triton's back end."""
