"""NVIDIA's GPUs: the driver, the native launcher, and the way through Triton to a cubin."""
