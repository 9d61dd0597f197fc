"""Build a split: `partition()`, its `Recipe`, the `Partition` and `Federation`, and the saved file."""
