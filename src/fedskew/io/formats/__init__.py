"""A module for each format on disk. `registry.py` lists them."""
