"""The paper's named layers. Each is AdaShift with a choice of shift, and takes its options."""

from typing import Any, ClassVar

from .adashift import AdaShift
from .merge_shifts import AttentionMergeShift, ConvMergeShift
from .shifts import AttentionShift


class AdaShiftB(AdaShift):
    """One shift per sample and channel, with 2C parameters."""

    def __init__(
        self, channels: int, initial_gain: float = 0.01, inplace: bool = False, **options: Any
    ) -> None:
        super().__init__(channels, initial_gain=initial_gain, **options)


class AdaShiftMA(AdaShift):
    """One shift per patch, from attention among the patches, with 8C parameters."""

    default_shift = AttentionShift


class AdaShiftN1(AdaShift):
    """MA for the sum of a residual block, with 14C parameters."""

    default_shift = AttentionMergeShift


class AdaShiftN2(AdaShiftMA):
    """MA with a projection and narrow heads, for the unexpanded features of a block."""

    default_shift_options: ClassVar = dict(projection=True, head_dim=32)


class AdaShiftHybMerge(AdaShift):
    """What the released AdaShift-Hyb has at the sum of a residual block, with 6C parameters."""

    default_shift = ConvMergeShift


class AdaShiftX(AdaShiftMA):
    """MA with a grouped projection, for ConvNeXt. Its groups are our inference."""

    default_shift_options: ClassVar = dict(projection=True, groups=16, initial_gain=0.01)


class UnshiftedSiLU(AdaShift):
    """The control: AdaShift without a shift. It is SiLU until it is matched to other weights."""

    def __init__(self, channels: int, inplace: bool = False) -> None:
        super().__init__(channels, prototype="CG1")

    @classmethod
    def option_names(cls, shift: Any = None) -> list[str]:
        return []

    @property
    def signature(self) -> str:
        return "SiLU"
