"""Embeddings, k-means and bins."""
