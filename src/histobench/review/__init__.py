"""The labelling workflow, its store and its web app."""
