"""The fused jobs on Triton."""

import triton
from packaging.version import Version

if Version(triton.__version__) < Version("3.0"):
    raise ImportError(f"Triton {triton.__version__} is older than 3.0")
