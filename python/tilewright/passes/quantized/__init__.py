"""Passes for the operands of dots that are stored in a few bits."""
