"""The public functions that sort out their arguments and tie the layers together."""
