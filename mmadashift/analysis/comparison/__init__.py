"""Trains several activations under several seeds, and reports how they differ."""
