"""Finds the layout of a user's folder, and reads it into one record for each image."""
