"""What training a classifier and a detector share: settings, augmentation, the loop and resuming a run."""
