"""Labels, columns and features out of arrays, datasets and tables in memory."""
