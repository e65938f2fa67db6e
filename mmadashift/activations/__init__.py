"""Activation layers. They need torch alone."""
