"""The three jobs that a backend does: a sweep over a map, and the small step after each kind.

Maps are dense, all NCHW or all channels-last, and of one dtype. All else is contiguous fp32.
No job uses atomics, and the order of each sum depends on the shapes alone.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from ..patches import Patches

# What a sweep computes. Below, x is `first`, and p is the value of the pixel's patch.
#
# Sums of x - centre: each patch's mean; the row sums of it and of its square.
MOMENTS = 0
# `first` is the gradient e of u and p that of a patch mean, `second` is the branch's features.
# Writes the branch's gradient.
INPUT_GRADIENT = 1
# These write y = f(u, p), with u the sum of the normalised branches `first` and `second`.
GATE = 2  # u sigmoid(sharpness u + p), within `bounds`.
POWER = 4  # Fractional ReLU of order p. `table` is 1/Γ(2-p) and `table_slope` is ψ(2-p).
CURVE = 6  # A curve of degree 1 and order p, from `curve_tables.tabulate`.
# Added to one of those three: writes e = upstream ∂f/∂u, sums upstream ∂f/∂p over each patch, and
# gives for each branch the row sums of e and of e (features - centre).
BACKWARD = 1

# Rows of a branch's coefficients (6, C). Its value is (features - centre) scale + offset. Batch
# statistics add (features - centre) back_slope + back_offset to its gradient.
CENTRE, SCALE, OFFSET, INVERSE_STD, BACK_SLOPE, BACK_OFFSET = range(6)


class Banding(NamedTuple):
    """A map as `bands` runs of `band_size` consecutive pixels, each a row of patches.

    A map that is one patch is cut into bands too, to share the work. Their sums are then added.
    """

    is_patched: bool
    pixels: int
    bands: int
    band_size: int
    width: int
    patch_width: int
    columns: int

    @classmethod
    def of(cls, x: Tensor, grid: int, unpatched_size: int) -> "Banding":
        pixels = x.shape[2] * x.shape[3]
        if grid == 1:
            size = min(pixels, unpatched_size)
            return cls(False, pixels, -(-pixels // size), size, size, size, 1)
        patches = Patches.of(x, grid)
        width = patches.map_width
        size = patches.height * width
        return cls(True, pixels, patches.rows, size, width, patches.width, patches.columns)


class Sweep(NamedTuple):
    """One pass over a map. Absent coefficients leave a branch as it is."""

    op: int
    grid: int
    first: Tensor
    second: Tensor | None = None
    upstream: Tensor | None = None
    output: Tensor | None = None
    first_coefficients: Tensor | None = None
    second_coefficients: Tensor | None = None
    # Drop-path's factor for each sample of the first branch.
    sample_scale: Tensor | None = None
    patch_values: Tensor | None = None
    table: Tensor | None = None
    table_slope: Tensor | None = None
    # One value; absent is 1.
    sharpness: Tensor | None = None
    # The slope of a closed gate, and y's ceiling.
    bounds: Tensor | None = None
    # One value. Above a half, the sigmoid gives way to Hardswish's straight ramp.
    ramp: Tensor | None = None
    # The backend makes these two: (N, M, C), and (2 per branch, any number of parts, C).
    patch_sums: Tensor | None = None
    row_sums: Tensor | None = None

    def with_room_for_sums(self, layout: Banding, parts: int) -> "Sweep":
        if self.op != MOMENTS and self.upstream is None:
            return self
        samples, channels = self.first.shape[:2]
        empty = partial(torch.empty, dtype=torch.float32, device=self.first.device)
        rows = 2 if self.second is None else 4
        return self._replace(
            patch_sums=empty(samples, layout.bands * layout.columns, channels),
            row_sums=empty(rows, samples * parts, channels),
        )

    def with_bands_added(self, layout: Banding) -> "Sweep":
        if self.patch_sums is None or layout.is_patched or layout.bands == 1:
            return self
        return self._replace(patch_sums=self.patch_sums.sum(dim=1, keepdim=True))


class Fold(NamedTuple):
    """After MOMENTS: finds BatchNorm's coefficients, and the patch means of what it would give.

    With `row_sums` it uses batch statistics, and updates the running ones. It moves `means` from
    `pivot` to the centre in place, and adds `other_tokens` to `tokens`.
    """

    coefficients: Tensor
    pivot: Tensor
    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor
    row_sums: Tensor | None
    sample_scale: Tensor | None
    means: Tensor | None
    other_tokens: Tensor | None
    tokens: Tensor | None
    values_per_channel: int
    momentum: float
    eps: float


class Unfold(NamedTuple):
    """After a backward sweep: BatchNorm's two gradients, and the last two coefficients."""

    coefficients: Tensor
    row_sums: Tensor
    sample_scale: Tensor | None
    means: Tensor | None
    token_gradient: Tensor | None
    weight_gradient: Tensor
    bias_gradient: Tensor
    values_per_channel: int


class SimpleShift(NamedTuple):
    """A layer normalisation, after `ops.attention.attend` on standardised tokens if `affine`."""

    gain: Tensor
    bias: Tensor
    eps: float
    affine: Tensor | None = None
    heads: int = 1


class Extents(NamedTuple):
    """The sizes that the small steps loop over."""

    channels: int
    parts: int
    samples: int
    patches: int

    @classmethod
    def of(cls, job: Fold | Unfold) -> "Extents":
        samples, patches = (0, 1) if job.means is None else job.means.shape[:2]
        parts = 0 if job.row_sums is None else job.row_sums.shape[1]
        return cls(job.coefficients.shape[1], parts, samples, patches)


class Backend(Protocol):
    NAME: str

    def sweep(self, job: Sweep) -> Sweep: ...
    def fold(self, job: Fold) -> None: ...
    def unfold(self, job: Unfold) -> None: ...
    def infer(self, job: Sweep, norms: Sequence[Any], shift: SimpleShift) -> bool:
        """Do a whole site with frozen norms at once, or return False if that would be slower."""

    def attend(self, tokens: Tensor, affine: Tensor, heads: int) -> Tensor:
        """`ops.attention.attend` on contiguous fp32, keeping only its inputs for backward."""
