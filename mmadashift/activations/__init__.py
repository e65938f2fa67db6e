"""Activation layers. They need torch alone."""

from .adashift import AdaShiftB

__all__ = ["AdaShiftB"]
