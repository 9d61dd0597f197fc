"""A Flower app that runs a fedskew survey."""
