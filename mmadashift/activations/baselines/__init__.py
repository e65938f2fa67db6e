"""The activations that the AdaShift paper compares with."""
