"""How skewed a split is."""
