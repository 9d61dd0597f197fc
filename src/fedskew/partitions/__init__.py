"""Recipes, the pipeline that runs them, the state that it gives, and the saved file."""
