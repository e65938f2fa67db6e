"""Stock backbones with a choice of activation at each site."""

from .resnet import AdaShiftResNet

__all__ = ["AdaShiftResNet"]
