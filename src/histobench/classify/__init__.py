"""Patch classifiers."""
