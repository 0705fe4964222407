"""Gradients of calls, on the arrays of any library. `tw.vjp` and PyTorch's autograd share them."""
