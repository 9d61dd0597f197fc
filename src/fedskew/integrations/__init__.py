"""Clients for PyTorch, Hugging Face and Flower, and exports on Dask. Each is an optional extra."""
