"""The models behind some files in released/. The release of each format can build them."""

import torch
from torch import nn
from torchvision.models.resnet import BasicBlock

from mmadashift import swap_activations

TINY_18 = dict(stem_channels=4, base_channels=4, num_stages=1, strides=(1,), dilations=(1,))


class Looping(nn.Module):
    """Format 3 has one layer for each line here, and one for the whole inner loop."""

    def __init__(self):
        super().__init__()
        self.stem, self.relu = nn.Conv2d(3, 4, 1), nn.ReLU()
        self.convs = nn.ModuleList(nn.Conv2d(4, 4, 1) for _ in range(5))
        self.inner = OneLoop()

    def forward(self, x):
        a = self.relu(self.stem(x))
        b = self.relu(self.stem(x.flip(2)))
        x = self.relu(self.convs[1](self.relu(self.convs[0](a - b))))
        for conv in self.convs[2:]:
            x = self.relu(conv(x))
        return self.inner(x)


class OneLoop(nn.Module):
    def __init__(self):
        super().__init__()
        self.convs, self.relu = nn.ModuleList(nn.Conv2d(4, 4, 1) for _ in range(2)), nn.ReLU()

    def forward(self, x):
        for conv in self.convs:
            x = self.relu(conv(x))
        return x


def tiny_torchvision_18():
    """The first stage of a narrow ResNet-18, under torchvision's names."""
    parts = dict(
        conv1=nn.Conv2d(3, 4, 7, 2, 3, bias=False),
        bn1=nn.BatchNorm2d(4),
        relu=nn.ReLU(),
        maxpool=nn.MaxPool2d(3, 2, 1),
        layer1=nn.Sequential(BasicBlock(4, 4), BasicBlock(4, 4)),
    )
    model = nn.Sequential()
    for name, part in parts.items():
        model.add_module(name, part)
    return model.eval()


def swapped(model):
    return swap_activations(model, "adashift-b", torch.randn(2, 3, 16, 16), verbose=False).eval()
