"""Self-contained HTML reports, made from stored results."""
