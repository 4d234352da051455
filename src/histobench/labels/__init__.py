"""Point label sets and their formats."""
