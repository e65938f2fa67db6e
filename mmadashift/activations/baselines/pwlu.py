"""PWLU (Zhou et al., ICCV 2021): a learned piecewise linear function for each channel."""

import torch
from torch import Tensor, distributed, nn

from ...errors import InputError
from ...ops.patches import per_channel
from ...ops.precision import widen
from ..base import Activation, filled

# Keeps the pieces apart if the bounds meet, or a channel is constant.
_MIN_SPAN = 1e-3


class PWLU(Activation):
    """Starts as ReLU, with bounds at ±3.

    While `is_warming_up` it does not learn, and tracks its input. `align` then moves the bounds
    to where the input lies. Our runner does both.

    Args:
        pieces: The number of linear pieces between the bounds; even, so that 0 is a knot.
        warmup_epochs: How long our runner lets it track, but at most a tenth of the run.
    """

    running_mean: Tensor
    running_std: Tensor
    is_aligned: Tensor

    def __init__(
        self, channels: int, pieces: int = 16, warmup_epochs: float = 5, inplace: bool = False
    ) -> None:
        super().__init__(channels)
        if pieces < 2 or pieces % 2:
            raise InputError(f"pieces must be a positive even number, got {pieces}")
        self.pieces, self.warmup_epochs = pieces, warmup_epochs
        self.is_warming_up = False
        self.left, self.right = filled(channels, -3), filled(channels, 3)
        self.left_slope, self.right_slope = filled(channels, 0), filled(channels, 1)
        self.heights = nn.Parameter(self._relu_at_knots())
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_std", torch.ones(channels))
        self.register_buffer("is_aligned", torch.tensor(False))

    def formula(self, x: Tensor) -> Tensor:
        if self.is_warming_up and self.training:
            std, mean = torch.std_mean(x.detach(), dim=(0, 2, 3), correction=0)
            # A step that overflowed under AMP must not spoil the statistics.
            for running, seen in ((self.running_mean, mean), (self.running_std, std)):
                running.lerp_(torch.where(seen.isfinite(), seen, running).to(running), 0.1)
            # A gradient of 0 keeps the parameters in place, and distributed training in step.
            return x.relu() + 0 * sum(parameter.sum() for parameter in self.parameters())

        left = per_channel(widen(self.left))
        span = (per_channel(self.right) - left).clamp(min=_MIN_SPAN)
        offset = x - left
        is_below, is_above = offset <= 0, offset >= span
        below, above = offset.masked_fill(~is_below, 0), (offset - span).masked_fill(~is_above, 0)
        inside = (offset / span * self.pieces).masked_fill(is_below, 0)
        position = inside.masked_fill(is_above, self.pieces)
        piece = position.detach().nan_to_num().floor().clamp(0, self.pieces - 1)
        heights = self.heights.to(x.dtype).view(self.channels, -1).expand(x.shape[0], -1, -1)
        index = piece.long().flatten(2)
        start, end = (heights.gather(2, index + step).view_as(x) for step in (0, 1))
        outer = per_channel(self.left_slope) * below + per_channel(self.right_slope) * above
        return start + (end - start) * (position - piece) + outer

    @torch.no_grad()
    def align(self) -> None:
        """End the warm-up: put the bounds at mean ± 3 std, averaged over all ranks."""
        statistics = torch.stack([self.running_mean, self.running_std])
        if distributed.is_available() and distributed.is_initialized():
            distributed.all_reduce(statistics)
            statistics /= distributed.get_world_size()
        mean, reach = statistics[0], (3 * statistics[1]).clamp(min=_MIN_SPAN)
        self.left.copy_(mean - reach)
        self.right.copy_(mean + reach)
        self.heights.copy_(self._relu_at_knots())
        self.is_aligned.fill_(True)
        self.is_warming_up = False

    def _relu_at_knots(self) -> Tensor:
        fractions = torch.linspace(0, 1, self.pieces + 1).to(self.left)
        knots = torch.lerp(self.left[:, None], self.right[:, None], fractions)
        return knots.detach().relu().flatten()
