"""Putting our layers into any torch model, and matching them to the weights that it has."""
