"""The fused jobs on Numba."""
