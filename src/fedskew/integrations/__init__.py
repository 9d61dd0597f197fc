"""Clients for PyTorch, Hugging Face and Flower. Each module imports its own framework."""
