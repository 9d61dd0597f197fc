"""What the coordinator makes of the sites' sums. Nothing here sees a row."""
