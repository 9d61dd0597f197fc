"""How skewed a split is, in numbers and in plots."""
