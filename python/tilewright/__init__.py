"""Tilewright: a compiler for tile-level GPU programs."""
