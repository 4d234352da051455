"""The cross-label study: train a detector on each label set, and score it against each."""
