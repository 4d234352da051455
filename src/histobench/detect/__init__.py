"""Cell detectors: training, inference over whole images, and the cross-label study."""
