"""Kernels under JAX's transforms. The first call on a traced or a sharded array loads this."""
