"""A module for each format on disk. `registry.py` lists them, and `open.py` finds a source's files."""
