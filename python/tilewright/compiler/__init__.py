"""The way down from a module to code that runs."""
