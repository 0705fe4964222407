"""Gradients under PyTorch, apart from `tilewright.pytorch`, which takes seconds to load Dynamo."""
