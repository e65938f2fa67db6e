"""The fused jobs on Triton."""
