"""Measurements of models, and their reports."""
