"""From a plan to exact counts, and from counts to rows."""
