"""A Flower app that trains on a fedskew split."""
