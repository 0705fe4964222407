"""Arranged kernels: symbolic tensors, and the application that one program runs on them."""
