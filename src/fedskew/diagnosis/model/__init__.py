"""The statistical model: what sites add up, and what the coordinator makes of the sums."""
