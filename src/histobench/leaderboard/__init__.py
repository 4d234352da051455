"""Which model is best on each dataset, from the stored predictions of many runs."""
