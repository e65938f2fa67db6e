"""A whole site of AdaShift-B or -MA, with frozen norms and no gradient. A task is one sample.

A sample is still in the cache when its shift is known, and one launch stands for many.
"""

from typing import Any

from ..plan import BANDS_AT, GATE, PER_BAND
from . import attention, walks
from .launch import inlined
from .maps import ACTIVATE, MOMENTS, Pass
from .simd import LANES
from .tokens import normalise_token, pool_sample


@inlined
def _own_rows(bands: int, count: int) -> int:
    return BANDS_AT + PER_BAND * bands + 3 * count


def scratch_size(walk: int, banding: Any, count: int, channels: int, heads: int) -> int:
    own = _own_rows.py_func(banding.bands, count) * channels + LANES
    for_walks = walks.scratch_size.py_func(walk, banding.bands, banding.width)
    return own + attention.scratch_size.py_func(count, channels, heads) + for_walks


@inlined
def infer(kind: Any, walk: int, job: Any, begin: int, end: int, scratch: int) -> None:
    """Each sample is done as a batch of one, with all else in this thread's scratch."""
    x, s, y, row, count = job.x, job.s, job.y, 4 * job.channels, job.count
    job.samples, job.x_means = 1, scratch
    job.s_means = job.x_means + count * row if s else 0
    job.values = job.tokens = job.output = job.x_means + 2 * count * row
    job.sums = job.values + count * row
    # The two keep zeros in their padding, so they cannot share.
    for_attention = scratch + _own_rows(job.bands, count) * row
    for_walks = for_attention + 4 * attention.scratch_size(count, job.channels, job.heads)
    tasks = walks.tasks_per_sample(walk, job.channels, job.bands)
    for sample in range(begin, end):
        start = sample * job.channels * job.pixels * job.element_size
        job.x, job.s, job.y = x + start, s + start if s else 0, y + start
        walks.do_tasks(Pass(MOMENTS, kind, GATE), walk, job, 0, tasks, for_walks)
        pool_sample(job, 0, job.values, 0, not job.is_patched)
        if job.affine:
            for token in range(count):
                normalise_token(job, job.values, token, 0, 0)
            attention.attend_heads(job, 0, job.heads, for_attention)
        for token in range(count):
            normalise_token(job, job.values, token, job.gain, job.bias)
        walks.do_tasks(Pass(ACTIVATE, kind, GATE), walk, job, 0, tasks, for_walks)
