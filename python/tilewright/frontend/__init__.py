"""Arrangements, and Python bodies as calls to the builder."""
