"""Data sets, generated sample data and checks of the users' data."""
