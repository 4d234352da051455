"""Run folders and stored predictions, with what is computed from them."""
