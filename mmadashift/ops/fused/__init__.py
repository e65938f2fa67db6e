"""Norm, shortcut sum, pooling and activation in the passes that BatchNorm alone would make.

`site` holds the algorithm. It runs on a backend, `cpu` or `cuda`, which does the jobs in `jobs`.
"""
