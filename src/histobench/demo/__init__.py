"""A whole benchmark on synthetic data, in a few minutes."""
