"""Image files as RGB pixels."""
