"""This package's version, and how another's is compared."""

import re

__version__ = "0.5.0"


def release_of(version: str) -> tuple[int, ...]:
    """Its first two numbers, so that the `2.6.0a0` of NVIDIA's containers counts as 2.6."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))
