"""The C header and source that launch a kernel with only the CUDA driver."""
