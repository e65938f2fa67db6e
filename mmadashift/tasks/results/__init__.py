"""What a model has found in one image, and how that is drawn."""
