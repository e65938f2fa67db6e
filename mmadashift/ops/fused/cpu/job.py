"""The one record that every kernel of a site is given, and rows of C values in it."""

from typing import Any

import numpy as np

from ..plan import KERNELS, NORMS, Banding
from .launch import inlined
from .pointwise import Vector
from .simd import FLOAT32, floats, load, store

_SIZES = "samples channels count x_norm s_norm has_tokens is_global"
_FOR_INFERENCE = "affine heads element_size tokens output"
_ALL = " ".join((*Banding._fields, _SIZES, *KERNELS.values(), _FOR_INFERENCE))
# The kernels read a norm's coefficients, and not the norm.
FIELDS = [name for name in dict.fromkeys(_ALL.split()) if name not in NORMS.split()]


@inlined
def get(job: Any, address: int, row: int, channel: int) -> Vector:
    return load(address, row * job.channels + channel, job.channels - channel, FLOAT32)


@inlined
def put(job: Any, address: int, row: int, channel: int, x: Vector) -> None:
    store(address, row * job.channels + channel, job.channels - channel, FLOAT32, x)


@inlined
def factor_of(job: Any, sample: int) -> Any:
    return floats(job.sample_scale)[sample] if job.sample_scale else np.float32(1)
