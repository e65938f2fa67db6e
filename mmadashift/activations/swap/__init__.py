"""Finds the sites of any torch model, by running it once."""
