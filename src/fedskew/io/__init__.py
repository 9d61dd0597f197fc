"""Sources on disk, and exports."""
