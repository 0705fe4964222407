"""Tuning results, and a text file in which to ship them."""

from tilewright.runtime.results import load, results, save

__all__ = ["load", "results", "save"]
