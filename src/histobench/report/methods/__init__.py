"""`methods.md`: a paragraph for a paper, in which every fact comes from the folder's own records."""
