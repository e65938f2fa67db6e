"""Norm, shortcut sum, pooling and activation in the passes that BatchNorm alone would make.

`site` is the autograd function, `passes` the order of its kernels, and `plan` what they are.
The backends `cpu` and `cuda` each have every kernel.
"""
