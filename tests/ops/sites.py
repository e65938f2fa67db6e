"""One site, run on the fused path and on the plain path in float64."""

import copy

import torch
from mmcv.cnn.bricks import DropPath
from mmengine.registry import MODELS
from torch import nn

from mmadashift import AdaShift
from mmadashift.activations.sites.curves import curve_of
from mmadashift.ops.branches import Branch
from mmadashift.ops.fused import dispatch

from ..activations.layers import randomised

LAYERS = dict(
    b=dict(type="AdaShiftB", initial_gain=0.7),
    b_projected=dict(type="AdaShiftB", projection=True),
    ma=dict(type="AdaShiftMA", initial_gain=0.7, head_dim=8),
    ma_grid_2=dict(type="AdaShiftMA", initial_gain=0.7, grid=2),
    x=dict(type="AdaShiftX", initial_gain=0.7),
    n1=dict(type="AdaShiftN1", initial_gain=0.7),
    hyb=dict(type="AdaShiftHybMerge", initial_gain=0.7),
    unshifted=dict(type="AdaShift", prototype="CG1"),
    relu=dict(type="FractionalReLU"),
    swish=dict(type="FractionalSwish", initial_order=0.8),
    softplus=dict(type="FractionalSoftplus", initial_order=0.3),
)
# A stock activation, and a matched layer's constants in its place.
CURVES = dict(
    sharp=(nn.ReLU(), dict(sharpness=3.5)),
    bounded=(nn.ReLU6(), dict(sharpness=2, leak=0.1, ceiling=1.2)),
    ramp=(nn.Hardswish(), dict(sharpness=1.7, ramp=True)),
    no_ramp=(nn.Hardswish(), dict(sharpness=0.6)),
)
NORMS = dict(
    training=nn.BatchNorm2d,
    running=nn.BatchNorm2d,
    frozen=lambda channels: nn.BatchNorm2d(channels).requires_grad_(False),
    group=lambda channels: nn.GroupNorm(1, channels),
    none=lambda channels: None,
)


class Site(nn.Module):
    def __init__(
        self, layer, channels, norm="training", shortcut=None, drop_path=False, curve=None
    ):
        super().__init__()
        self.layer = MODELS.build(dict(LAYERS[layer], channels=channels))
        if isinstance(self.layer, AdaShift) and curve:
            stock, values = CURVES[curve]
            curve_of(stock).make_room_in(self.layer)
            self.layer.set_curve(**values)
        kinds = [norm, shortcut or "none"] if shortcut or self.layer.needs_shortcut else [norm]
        self.norms = nn.ModuleList(NORMS[kind](channels) for kind in kinds)
        self.conv = nn.Conv2d(channels, channels, 1, bias=False) if self.layer.needs_conv else None
        self.drop_path = FixedDropPath(0.5) if drop_path else None
        randomised(self)
        for kind, module in zip(kinds, self.norms, strict=True):
            if kind in ("running", "frozen"):
                module.eval().running_mean.normal_()
                module.running_var.uniform_(0.5, 2)

    def forward(self, main, *shortcut):
        first = Branch(main, self.norms[0], self.drop_path, self.conv, main)
        return self.layer(first, *(Branch(x, self.norms[1]) for x in shortcut))


class FixedDropPath(DropPath):
    """Drops every second sample, in any dtype."""

    def forward(self, x):
        return x * (2 - 2 * (torch.arange(len(x), device=x.device) % 2)).view(-1, 1, 1, 1)


def results(site, inputs, upstream):
    inputs = [x.detach().requires_grad_() for x in inputs]
    with torch.no_grad():
        inferred = copy.deepcopy(site)(*inputs)
    y = site(*inputs)
    y.backward(upstream)
    gradients = {f"input {index}": x.grad for index, x in enumerate(inputs)}
    gradients |= {name: p.grad for name, p in site.named_parameters() if p.requires_grad}
    statistics = {name: value for name, value in site.named_buffers() if "norms" in name}
    return dict(y=y.detach(), inferred=inferred, **gradients, **statistics), y


def assert_fused_equals_plain(site, inputs, device, tolerance=2e-4):
    """Each result may differ by `tolerance` times its largest value, or times 1."""
    upstream = torch.randn_like(inputs[0])
    expected, _ = results(
        copy.deepcopy(site).double(), [x.double() for x in inputs], upstream.double()
    )
    actual, y = results(site.to(device), [x.to(device) for x in inputs], upstream.to(device))
    assert "FusedSite" in y.grad_fn.name(), "the fused path did not run"
    assert y.dtype == inputs[0].dtype
    for name, value in expected.items():
        error = (actual[name].cpu() - value).abs().max() / value.abs().max().clamp(min=1)
        assert error < tolerance, name
    return actual


def plain(function, *arguments):
    with dispatch.fused_kernels(False):
        return function(*arguments)
