"""Patch datasets: reading, splitting, auditing and caching them."""
