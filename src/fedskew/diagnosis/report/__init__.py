"""A diagnosis in words and pictures, and as an HTML page."""
