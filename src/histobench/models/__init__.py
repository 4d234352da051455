"""Networks for classifiers and detectors: where they come from, their weights, their input and their device."""
