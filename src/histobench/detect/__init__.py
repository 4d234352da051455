"""Cell detectors: training, and inference over whole images."""
