"""The fused kernels on Triton."""

import triton

from ....version import release_of

if release_of(triton.__version__) < (3, 4):
    raise ImportError(f"Triton {triton.__version__} is older than 3.4")
