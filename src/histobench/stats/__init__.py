"""Metrics and their uncertainty: arrays in, values out."""
