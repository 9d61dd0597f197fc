"""What happens to a client's rows when they are read."""
