"""A whole site of AdaShift-B or -MA, with frozen norms and no gradient. A task is one sample.

A sample is still in the cache when its shift is known, and one launch stands for many.
"""

from functools import cache
from typing import Any

import torch

from .. import jobs
from ..jobs import GATE, MOMENTS
from . import attention, sweeps
from .launch import Kernel, called, inlined, private
from .pointwise import Vector
from .scratch import Matrix, first_matrix, next_matrix
from .simd import FLOAT32, LANES, lane_numbers, load, splat, sqrt, store, total, where_less

_NORM_FIELDS = ("weight", "bias", "mean", "var", "eps")
_FIELDS = (
    *jobs.SimpleShift._fields,
    *(f"{owner}_{name}" for owner in ("first", "second") for name in _NORM_FIELDS),
    *sweeps.FIELDS,
    *("element_size", "count", "tokens"),
)


@inlined
def _get(matrix: Matrix, row: int, column: int) -> Vector:
    return load(matrix.address, row * matrix.columns + column, matrix.columns - column, FLOAT32)


@inlined
def _put(matrix: Matrix, row: int, column: int, x: Vector) -> None:
    store(matrix.address, row * matrix.columns + column, matrix.columns - column, FLOAT32, x)


@called
def _fill(coefficients: Matrix, weight: int, bias: int, mean: int, var: int, eps: float) -> None:
    for channel in range(0, coefficients.columns, LANES):
        lanes = coefficients.columns - channel
        centre, scale, offset = splat(0), splat(1), splat(0)
        if weight:
            centre, offset = (
                load(mean, channel, lanes, FLOAT32),
                load(bias, channel, lanes, FLOAT32),
            )
            inverse_std = 1 / sqrt(load(var, channel, lanes, FLOAT32) + eps)
            scale = load(weight, channel, lanes, FLOAT32) * inverse_std
        _put(coefficients, jobs.CENTRE, channel, centre)
        _put(coefficients, jobs.SCALE, channel, scale)
        _put(coefficients, jobs.OFFSET, channel, offset)


@called
def _add_branch(tokens: Matrix, means: Matrix, coefficients: Matrix, is_first: bool) -> None:
    parts = means.rows // tokens.rows
    for token in range(tokens.rows):
        for channel in range(0, tokens.columns, LANES):
            mean = splat(0)
            for part in range(parts):
                mean += _get(means, token * parts + part, channel)
            value = mean * _get(coefficients, jobs.SCALE, channel)
            value += _get(coefficients, jobs.OFFSET, channel)
            _put(
                tokens, token, channel, value if is_first else value + _get(tokens, token, channel)
            )


@called
def _normalise(tokens: Matrix, gain: int, bias: int, eps: float) -> None:
    """Layer normalisation in place, with a gain and a bias unless their addresses are 0."""
    channels = tokens.columns
    for token in range(tokens.rows):
        sums = squares = splat(0)
        for channel in range(0, channels, LANES):
            sums += _get(tokens, token, channel)
        mean = splat(total(sums)) / channels
        for channel in range(0, channels, LANES):
            centred = where_less(
                lane_numbers(), channels - channel, _get(tokens, token, channel) - mean, 0
            )
            squares += centred * centred
        inverse_std = 1 / sqrt(splat(total(squares)) / channels + eps)
        for channel in range(0, channels, LANES):
            x, lanes = (_get(tokens, token, channel) - mean) * inverse_std, channels - channel
            if gain:
                x = x * load(gain, channel, lanes, FLOAT32) + load(bias, channel, lanes, FLOAT32)
            _put(tokens, token, channel, x)


@inlined
def _samples(kind: Any, walk: int, job: Any, begin: int, end: int, scratch: int) -> None:
    channels, first, second, output = job.channels, job.first, job.second, job.output
    of_first = first_matrix(scratch, 3, channels)
    of_second = next_matrix(of_first, 3, channels)
    means = next_matrix(of_second, job.bands * job.columns, channels)
    row_sums = next_matrix(means, 2 * job.bands, channels)
    tokens = next_matrix(row_sums, job.count, channels)
    # The two keep zeros in their padding, so they cannot share.
    for_attention = next_matrix(tokens, 1, attention.scratch_size(job.count, channels, job.heads))
    for_sweeps = next_matrix(for_attention, 0, 0).address
    _fill(of_first, job.first_weight, job.first_bias, job.first_mean, job.first_var, job.first_eps)
    _fill(
        of_second,
        job.second_weight,
        job.second_bias,
        job.second_mean,
        job.second_var,
        job.second_eps,
    )
    job.samples, job.patch_sums, job.row_sums = 1, means.address, row_sums.address
    job.tokens, job.second_coefficients = tokens.address, of_second.address
    tasks = sweeps.tasks_per_sample(walk, channels, job.bands)

    for sample in range(begin, end):
        start = sample * channels * job.pixels * job.element_size
        job.second = job.patch_values = 0
        for branch in range(2 if second else 1):
            coefficients = of_second if branch else of_first
            job.first, job.first_coefficients = (
                (second if branch else first) + start,
                coefficients.address,
            )
            sweeps.do_tasks(MOMENTS, kind, walk, job, 0, tasks, for_sweeps)
            _add_branch(tokens, means, coefficients, branch == 0)
        if job.affine:
            _normalise(tokens, 0, 0, job.eps)
            job.output = tokens.address
            attention.attend_heads(job, 0, job.heads, for_attention.address)
        _normalise(tokens, job.gain, job.bias, job.eps)
        job.first, job.first_coefficients = first + start, of_first.address
        job.second, job.output = second + start if second else 0, output + start
        job.patch_values = tokens.address
        sweeps.do_tasks(GATE, kind, walk, job, 0, tasks, for_sweeps)


def scratch_size(layout: jobs.Banding, channels: int, heads: int) -> int:
    count = layout.bands * layout.columns
    own = (6 + 2 * count + 2 * layout.bands) * channels + 2 * LANES
    count = count if layout.is_patched else 1
    return (
        own + attention.scratch_size.py_func(count, channels, heads) + sweeps.scratch_size(layout)
    )


@cache
def inference_kernel(dtype: torch.dtype, walk: int) -> Kernel:
    kind = sweeps.KINDS[dtype]

    def infer(job: Any, begin: int, end: int, scratch: int) -> None:
        _samples(kind, walk, private(job), begin, end, scratch)

    floats = [name for name in _FIELDS if name.endswith("eps")]
    return Kernel(infer, _FIELDS, floats, variant=f"{kind.dtype}_{walk}")
