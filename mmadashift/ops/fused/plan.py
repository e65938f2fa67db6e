"""The kernels of a site, the memory that they share, and all that follows from a shape alone.

A site computes y = f(u, p). u is the sum of the main branch x and any shortcut s, each through
any norm. p is the shift of the pixel's patch, or the order of its channel.

Maps are dense, in one layout and one dtype. All else is contiguous fp32 in rows of C values.
No kernel uses atomics, and the order of each sum depends on the shape alone.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

BACKENDS = dict(cpu="mmadashift.ops.fused.cpu.backend", cuda="mmadashift.ops.fused.cuda.backend")

# f: u sigmoid(sharpness u + p) within `bounds`; fractional ReLU; a curve of `curve_tables`.
GATE, POWER, TABLE = range(3)
# A branch's norm. ABSENT is for a site without a shortcut.
ABSENT, RAW, FROZEN, LEARNING = range(4)
# Where p comes from: it is 0; a parameter; a layer norm of u's mean, which the kernels compute;
# or a module, which is given u's patch means, or those of each branch.
ZERO, PARAMETER, GLOBAL, MODULE, MERGING_MODULE = range(5)

# A branch's rows in `coefficients`. Its value is (map - centre) scale + offset. Its sums and means
# are taken about the pivot, which lies near the mean and so keeps their precision.
CENTRE, SCALE, OFFSET, INVERSE_STD, PIVOT, COUNT = range(6)
PER_BRANCH = 6
# `sums` begins with the slope and the offset that batch statistics add to each branch's gradient.
# Then come the rows of each band of each sample. Forward: Σx, Σx², Σs, Σs². Backward, with e the
# gradient of u: the gradient of p, Σe, Σe x, Σe s. Last come each sample's shares in `gradients`.
BANDS_AT, PER_BAND = 4, 4
# Rows of `gradients`. The second is that of p itself, and each norm has two.
OF_GAIN, OF_BIAS, OF_NORM_WEIGHT, OF_NORM_BIAS = range(4)
PER_SAMPLE = 6

NORMS = " ".join(
    f"{branch}_{name}"
    for branch in "xs"
    for name in ["weight", "bias", "mean", "var", "steps", "momentum", "eps"]
)
_OPERANDS = "x s coefficients sample_scale values sharpness bounds ramp table"
_POOLED = "coefficients sums x_means s_means sample_scale"
# Each kernel with its arguments, in the order of a training step. What a site lacks is None.
KERNELS = dict(
    # Reads the maps. It also writes the coefficients of a frozen norm.
    moments=f"x s coefficients sums x_means s_means {NORMS}",
    # Across ranks it runs twice: from `sums` to `shared`, and from `shared` to the coefficients.
    statistics=f"coefficients sums shared {NORMS}",
    global_shift=f"{_POOLED} gain bias eps values",
    pool=f"{_POOLED} x_tokens s_tokens",
    activate=f"{_OPERANDS} y",
    gradient_sums=f"{_OPERANDS} table_slope upstream sums of_values of_x",
    global_shift_backward=f"{_POOLED} gain eps of_x_tokens",
    sample_gradients=f"{_POOLED} of_x_tokens of_s_tokens",
    # Across ranks it runs twice: first for `gradients` and `shared`, then without `gradients`.
    norm_gradients="coefficients sums shared gradients",
    write_gradients=f"{_OPERANDS} upstream sums of_x_tokens of_s_tokens of_x of_s",
)


class Form(NamedTuple):
    """What decides a site's kernels, and which of their arguments are None."""

    shape: Sequence[int]
    dtype: torch.dtype
    device: torch.device
    is_channels_last: bool
    x_norm: int
    s_norm: int
    is_shared: bool
    drops_paths: bool
    curve: int
    source: int
    grid: int
    has_bounds: bool
    has_ramp: bool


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
    def of(cls, form: Form, unpatched_size: int) -> "Banding":
        height, width = form.shape[2:]
        pixels, size, patch_width = height * width, unpatched_size, unpatched_size
        if form.grid == 1:
            return cls(False, pixels, -(-pixels // size), size, size, size, 1)
        size, patch_width = -(-height // form.grid) * width, -(-width // form.grid)
        return cls(
            True, pixels, -(-pixels // size), size, width, patch_width, -(-width // patch_width)
        )


class SimpleShift(NamedTuple):
    """A layer normalisation, after `ops.attention.attend_standardised` if `affine`."""

    gain: Tensor
    bias: Tensor
    eps: float
    affine: Tensor | None = None
    heads: int = 1


class Backend(Protocol):
    NAME: str

    def band_size(self, form: Form) -> int:
        """For a map that is one patch."""

    def bind(self, kernel: str, plan: "Plan") -> Callable[..., None]:
        """The kernel for this plan, which then takes the arguments in KERNELS."""

    def infer(
        self,
        plan: "Plan",
        operands: Sequence[Any],
        norms: Sequence[Any],
        shift: SimpleShift,
        y: Tensor,
    ) -> bool:
        """Do a whole site with frozen norms at once, or return False if that would be slower."""

    def attend(self, tokens: Tensor, affine: Tensor, heads: int) -> Tensor:
        """`ops.attention.attend_standardised` on contiguous fp32, keeping only its inputs."""


class Plan:
    def __init__(self, backend: Backend, *fields: Any) -> None:
        self.form = form = Form(*fields)
        self.banding = banding = Banding.of(form, backend.band_size(form))
        self.samples, self.channels = samples, channels = form.shape[:2]
        self.patches = banding.bands * banding.columns if banding.is_patched else 1
        self.layout = torch.channels_last if form.is_channels_last else torch.contiguous_format
        self.learns = LEARNING in (form.x_norm, form.s_norm)
        self.has_norm = max(form.x_norm, form.s_norm) > RAW
        self.has_tokens = form.source >= GLOBAL

        # This form of the call takes half the time of torch.empty with its keywords.
        empty = torch.empty(0, dtype=torch.float32, device=form.device).new_empty
        sum_rows = BANDS_AT + samples * (PER_BAND * banding.bands + PER_SAMPLE)
        self.new_coefficients = partial(empty, 2 * PER_BRANCH, channels)
        self.new_sums = partial(empty, sum_rows, channels)
        self.new_tokens = partial(empty, samples, self.patches, channels)
        self.new_gradients = partial(empty, PER_SAMPLE, channels)
        # In float64, since the ranks have no pivot in common.
        self.new_shared = partial(empty, 5, channels, dtype=torch.float64)

        bind = partial(backend.bind, plan=self)
        self.moments, self.statistics = bind("moments"), bind("statistics")
        self.global_shift, self.pool = bind("global_shift"), bind("pool")
        self.activate, self.gradient_sums = bind("activate"), bind("gradient_sums")
        self.global_shift_backward = bind("global_shift_backward")
        self.sample_gradients = bind("sample_gradients")
        self.norm_gradients, self.write_gradients = bind("norm_gradients"), bind("write_gradients")
        if form.is_shared:
            # Their second runs have other arguments None.
            self.shared_statistics = bind("statistics")
            self.shared_norm_gradients = bind("norm_gradients")


# A detector meets a few hundred sizes, with a dozen kinds of site in each.
plan_for: Callable[..., Plan] = lru_cache(maxsize=8192)(Plan)
