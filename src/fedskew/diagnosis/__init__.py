"""Which kinds of non-IID data a federation has."""
