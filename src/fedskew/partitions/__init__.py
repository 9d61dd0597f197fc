"""Recipes, partitions, federations and the pipeline that makes them."""
