"""The `torch.compile` backend. Unlike the rest of the package, it imports PyTorch at once."""
