"""Write every client's rows to files, at any size."""
