"""What the coordinator does with the summaries."""
