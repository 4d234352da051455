"""A module for each comparison. Its `compare(options)` yields `harness.Row`s, and lines of text to print with them."""

NAMES = [
    "training",
    "auroc",
    "loading",
    "detection",
    "bootstrap",
]
