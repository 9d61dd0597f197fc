"""Read sources, and export clients."""
