"""Tuning results, and a text file in which to ship them."""

from tilewright.tuning.records import load, results, save

__all__ = ["load", "results", "save"]
