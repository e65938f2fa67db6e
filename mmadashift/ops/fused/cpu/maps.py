"""The four passes over maps, on a run of vectors. `walks` takes them through a map."""

from typing import Any, NamedTuple

from ...curve_tables import PIECES
from ..plan import CENTRE, LEARNING, OFFSET, PER_BRANCH, PIVOT, POWER, RAW, SCALE, TABLE
from . import pointwise
from .job import factor_of
from .launch import inlined
from .pointwise import Vector
from .simd import FLOAT32, LANES, floats, lane_numbers, load, prefetch, splat, store, where_less

PASSES = ("moments", "activate", "gradient_sums", "write_gradients")
MOMENTS, ACTIVATE, GRADIENT_SUMS, WRITE_GRADIENTS = range(4)


class Pass(NamedTuple):
    """What a kernel is compiled for. The type of `kind` says what the maps hold."""

    step: int
    kind: Any
    curve: int


class Run(NamedTuple):
    """`length` vectors, `step` apart from element `at` on, and as many to prefetch from `ahead`."""

    at: int
    length: int
    step: int
    lanes: int
    ahead: int
    sample: int
    channel: int
    # How many channels the lanes have, or 0 if all are of `channel`.
    channels: int


@inlined
def by_channel(address: int, index: int, channels: int) -> Vector:
    if not address:
        return splat(0)
    return load(address, index, channels, FLOAT32) if channels else splat(floats(address)[index])


@inlined
def _coefficient(job: Any, run: Run, branch: int, row: int) -> Vector:
    if (job.s_norm if branch else job.x_norm) <= RAW:
        return splat(1 if row == SCALE else 0)
    at = (PER_BRANCH * branch + row) * job.channels + run.channel
    return by_channel(job.coefficients, at, run.channels)


@inlined
def _fetch(kind: Any, address: int, run: Run, index: int) -> Vector:
    prefetch(address, run.ahead + index * LANES, kind)
    return load(address, run.at + index * run.step, run.lanes, kind)


@inlined
def _write(kind: Any, address: int, run: Run, index: int, x: Vector) -> None:
    prefetch(address, run.ahead + index * LANES, kind)
    store(address, run.at + index * run.step, run.lanes, kind, x)


@inlined
def _moments(job: Any, kind: Any, run: Run, branch: int) -> tuple[Vector, Vector]:
    plain = squares = splat(0)
    pivot, source = _coefficient(job, run, branch, PIVOT), job.s if branch else job.x
    for index in range(run.length):
        x = _fetch(kind, source, run, index) - pivot
        plain, squares = plain + x, squares + x * x
    return plain, squares


@inlined
def _through_curve(how: Pass, job: Any, run: Run, p: Vector) -> tuple[Vector, ...]:
    """Writes y. Backward, it returns the sums and keeps e in `of_x`, since the curve is dear."""
    kind, curve, is_backward = how.kind, how.curve, how.step == GRADIENT_SUMS
    factor, channel = factor_of(job, run.sample), run.channel
    x_centre, x_scale = _coefficient(job, run, 0, CENTRE), _coefficient(job, run, 0, SCALE) * factor
    s_centre, s_scale = _coefficient(job, run, 1, CENTRE), _coefficient(job, run, 1, SCALE)
    offset = _coefficient(job, run, 0, OFFSET) * factor + _coefficient(job, run, 1, OFFSET)
    sharpness = by_channel(job.sharpness, 0, 0)
    is_ramp = job.ramp != 0 and floats(job.ramp)[0] > 0.5
    first_rows = where_less(lane_numbers(), run.channels, lane_numbers() * (PIECES + 1), 0)
    table_at = channel * (PIECES + 1) * 16
    of_p = plain = with_x = with_s = s = splat(0)
    for index in range(run.length):
        x = _fetch(kind, job.x, run, index) - x_centre
        u = x * x_scale + offset
        if job.s:
            s = _fetch(kind, job.s, run, index) - s_centre
            u += s * s_scale
        if curve == TABLE:
            slopes = job.table_slope + table_at if is_backward else 0
            y, by_u, by_p = pointwise.curve(u, p, first_rows, job.table + table_at, slopes)
        elif curve == POWER:
            gain = by_channel(job.table, channel, run.channels)
            digamma = by_channel(job.table_slope, channel, run.channels)
            y, by_u, by_p = pointwise.power(u, p, gain, digamma)
        elif is_ramp:
            y, by_u, by_p = pointwise.ramp(u, p, sharpness)
        else:
            y, by_u, by_p = pointwise.gate(u, p, sharpness)
            if job.bounds:
                leak, ceiling = by_channel(job.bounds, 0, 0), by_channel(job.bounds, 1, 0)
                y, by_u, by_p = pointwise.bound(u, y, by_u, by_p, leak, ceiling)
        if is_backward:
            of_y = _fetch(kind, job.upstream, run, index)
            y = of_y * by_u
            of_p, plain = of_p + of_y * by_p, plain + y
            with_x, with_s = with_x + y * x, with_s + y * s
        _write(kind, job.of_x if is_backward else job.y, run, index, y)
    return of_p, plain, with_x, with_s


@inlined
def _write_gradient(job: Any, kind: Any, run: Run, branch: int, through_shift: Vector) -> None:
    scale = _coefficient(job, run, branch, SCALE) * (1 if branch else factor_of(job, run.sample))
    source, target = (job.s, job.of_s) if branch else (job.x, job.of_x)
    learns = (job.s_norm if branch else job.x_norm) == LEARNING
    at = 2 * branch * job.channels + run.channel
    centre, slope = _coefficient(job, run, branch, CENTRE), by_channel(job.sums, at, run.channels)
    offset = by_channel(job.sums, at + job.channels, run.channels)
    for index in range(run.length):
        gradient = (_fetch(kind, job.of_x, run, index) + through_shift) * scale
        if learns:
            gradient += (_fetch(kind, source, run, index) - centre) * slope + offset
        _write(kind, target, run, index, gradient)


@inlined
def do_run(how: Pass, job: Any, run: Run, p: Vector, q: Vector) -> tuple[Vector, ...]:
    """`p` and `q` are the patch's values in `patch_tables`. Returns the four sums of a band."""
    step, kind, _ = how
    a = b = c = d = splat(0)
    if step == MOMENTS:
        a, b = _moments(job, kind, run, 0)
        if job.s_norm == LEARNING or job.s_means:
            c, d = _moments(job, kind, run, 1)
    elif step == WRITE_GRADIENTS:
        # The main branch's comes last, since it takes the place of e.
        if job.s:
            _write_gradient(job, kind, run, 1, q if job.of_s_tokens else p)
        _write_gradient(job, kind, run, 0, p)
    else:
        a, b, c, d = _through_curve(how, job, run, p)
    if run.lanes < LANES:
        lane = lane_numbers()
        a, b = where_less(lane, run.lanes, a, 0), where_less(lane, run.lanes, b, 0)
        c, d = where_less(lane, run.lanes, c, 0), where_less(lane, run.lanes, d, 0)
    return a, b, c, d


@inlined
def has_sums(step: int) -> bool:
    return step in (MOMENTS, GRADIENT_SUMS)


@inlined
def patch_tables(step: int, job: Any) -> tuple[int, int, int, int]:
    """The two that a pass reads, and those for its first and third sums over each patch."""
    if step == MOMENTS:
        return (0, 0, job.x_means, job.s_means) if job.is_patched else (0, 0, 0, 0)
    if step == WRITE_GRADIENTS:
        return job.of_x_tokens, job.of_s_tokens, 0, 0
    return job.values, 0, job.of_values if step == GRADIENT_SUMS else 0, 0
