"""A `Table` for each kind of container. `registry.py` lists them."""
