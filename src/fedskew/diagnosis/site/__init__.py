"""What a site computes from its own rows. Each round gives sums, and no row."""
