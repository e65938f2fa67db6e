"""Swapped models with their BatchNorm fused, against the same models in plain PyTorch."""

import copy
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import timm
import torch
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, init_default_scope
from timm.layers import convert_sync_batchnorm
from torch import nn
from torch.utils._pytree import tree_flatten
from torch.utils.checkpoint import checkpoint, checkpoint_sequential
from torchvision import models

from mmadashift import swap_activations
from mmadashift.errors import InputError
from mmadashift.ops.fused.dispatch import fused_kernels

from ...backbones.narrow import BACKBONES
from ...sampling import slow_except
from ...tiny import run_python
from .models import BUILDERS, distance, images, settled, stock
from .test_any_model import layers_of, swapped

pytest.importorskip("numba")
_REGNET = models.regnet.BlockParams([1, 2], [8, 16], [8, 8], [1, 1], [2, 2], se_ratio=0.25)
_EFFICIENT = [models.efficientnet.MBConvConfig(4, 3, 1, 8, 8, 2)]
BLOCKS = {
    **{n: BUILDERS[n] for n in ("resnet", "mobilenet_v2", "mobilenet_v3", "timm_efficientnet")},
    "resnext": lambda: models.ResNet(models.resnet.Bottleneck, [1] * 4, 10, False, 2, 4),
    "regnet": lambda: models.RegNet(_REGNET, 10, 8),
    "efficientnet": lambda: models.EfficientNet(_EFFICIENT, 0, 0, 10),
    **{
        f"timm_{name}": lambda name=name: timm.create_model(name, num_classes=10)
        for name in ("test_resnet", "resnet10t", "regnetx_002", "mobilenetv2_035")
    },
    **{
        f"{scope}.{name}": (scope, name)
        for scope, table in BACKBONES.items()
        for name in table
        if name in ("ResNet", "ResNeXt", "RegNet", "MobileNetV2", "MobileNetV3", "EfficientNet")
    },
}


def build(name, **options):
    if callable(BLOCKS[name]):
        return BLOCKS[name]()
    scope, kind = BLOCKS[name]
    init_default_scope(scope)
    return MODELS.build(dict(copy.deepcopy(BACKBONES[scope][kind]), type=kind, **options))


def step(model, x):
    """The outputs, the gradients and the buffers, with the number of torch's BatchNorm calls."""
    model = copy.deepcopy(model)
    model.train()
    torch.manual_seed(0)
    with torch.profiler.profile() as profile:
        y = tree_flatten(model(x))[0][-1]
    y.backward(torch.randn(y.shape))
    gradients = [p.grad.flatten() for p in model.parameters() if p.grad is not None]
    buffers = torch.cat([buffer.flatten().float() for buffer in model.buffers()])
    calls = sum(event.name == "aten::batch_norm" for event in profile.events())
    return (y, torch.cat(gradients), buffers), calls


def compare_with_plain(model):
    """Returns how many calls of torch's BatchNorm there are with the kernels, and without."""
    x = images()
    step(model, x)  # The kernels' self-check calls it too.
    found, calls = step(model, x)
    with fused_kernels(False):
        expected, plain_calls = step(model, x)
    for a, b in zip(found, expected, strict=True):
        assert distance(a, b) < 2e-3
    return calls, plain_calls


@pytest.mark.parametrize(
    "name", slow_except(BLOCKS, "resnet", "timm_efficientnet", "timm_resnet10t", "mmdet.ResNeXt")
)
def test_every_site_after_a_norm_is_fused_and_gives_the_plain_step(name, capsys):
    model = build(name)
    keys = list(model.state_dict())
    swapped(model, match=False)
    count = len(layers_of(model))
    assert re.search(
        f"Swapped {count} activations .*, {count} of them fused", capsys.readouterr().out
    )
    assert [key for key in model.state_dict() if key in keys] == keys
    calls, plain_calls = compare_with_plain(model)
    assert plain_calls - calls >= count
    assert calls == 0 or "res" not in name.lower()


def test_resnet_50_saves_no_more_than_the_stock_model():
    def saved_bytes(model):
        storages = {}

        def keep(x):
            storages[x.untyped_storage().data_ptr()] = x.untyped_storage()
            return x

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x):
            model(torch.randn(4, 3, 128, 128))
        weights = {p.untyped_storage().data_ptr() for p in model.parameters()}
        return sum(each.nbytes() for address, each in storages.items() if address not in weights)

    model = models.resnet50()
    before = saved_bytes(model)
    assert saved_bytes(swap_activations(model, "adashift-b", images(1))) < 1.05 * before


@pytest.mark.parametrize(
    "change",
    [
        lambda model: pickle.loads(pickle.dumps(model)),
        lambda model: revert_sync_batchnorm(nn.SyncBatchNorm.convert_sync_batchnorm(model)),
    ],
    ids=["pickled", "converted"],
)
def test_it_stays_fused(change):
    model, x = swapped(stock("resnet")), images()
    expected = model(x)
    changed = change(model).eval()
    assert torch.equal(changed(x), expected)
    assert compare_with_plain(changed)[0] == 0


def test_timms_conversion_keeps_the_layers_inside_its_norms():
    model, x = swapped(stock("timm_efficientnet")), images()
    expected = model(x)
    assert torch.equal(convert_sync_batchnorm(model).eval()(x), expected)


@pytest.mark.parametrize("name", ["mmdet.ResNeXt", "mmpretrain.ResNet"])
def test_a_checkpoint_that_ends_between_the_sum_and_its_activation(name):
    model, x = swapped(build(name), match=False), images()
    expected, _ = step(model, x)
    for block in (m for m in model.modules() if hasattr(m, "with_cp")):
        block.with_cp = True
    found, _ = step(model, x)
    assert distance(found[1], expected[1]) < 2e-3


class Steps(nn.Module):
    def __init__(self, run):
        super().__init__()
        self.conv, self.norm, self.relu = nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3), nn.ReLU()
        self.run = run

    def forward(self, x):
        return self.run(self, self.conv(x))


def _changes_the_shortcut(m, x):
    shortcut = 2 * x
    total = m.norm(x) + shortcut
    shortcut *= 3
    return m.relu(total) + shortcut


@pytest.mark.parametrize(
    ("run", "is_fused"),
    [
        (lambda m, x: m.relu(x + m.norm(x)), True),
        (lambda m, x: m.relu(torch.add(m.norm(x), x)), True),
        (lambda m, x: m.relu(y := m.norm(x)) / y.shape[1], True),
        (lambda m, x: m.relu(torch.add(m.norm(x), x, alpha=2)), False),
        (lambda m, x: m.relu(m.norm(x) + x.mean(0)), False),
        (lambda m, x: m.relu(m.norm(x) + x + x), False),
        (lambda m, x: m.relu((2 * x).add_(m.norm(x))), False),
        (lambda m, x: m.relu(y := m.norm(x)) + y, False),
        (lambda m, x: (m.relu(y := m.norm(x)), y), False),
        (lambda m, x: m.relu(m.norm(x)) + m.norm(2 * x), False),
        (_changes_the_shortcut, False),
    ],
)
def test_only_a_norm_that_feeds_the_site_alone_waits(run, is_fused, capsys):
    calls, plain_calls = compare_with_plain(swapped(Steps(run), match=False))
    assert (calls < plain_calls) == is_fused
    assert f"{int(is_fused)} of them fused" in capsys.readouterr().out


@pytest.mark.parametrize(
    "run",
    [
        lambda m, x: m.relu(y := m.norm(x)) if not m.training else m.relu(y := m.norm(x)) * y[0],
        lambda m, x: m.relu(m.norm(x) * 2 if m.training else m.norm(x)),
        lambda m, x: checkpoint(m.relu, m.norm(x), use_reentrant=False),
        lambda m, x: checkpoint_sequential([m.norm, m.relu], 2, x, use_reentrant=True),
    ],
)
def test_a_waiting_norm_may_be_used_otherwise_in_training(run):
    model, x = swapped(Steps(run), match=False), images()
    found, _ = step(model, x)
    with fused_kernels(False):
        expected, _ = step(model, x)
    torch.testing.assert_close(found[:2], expected[:2], atol=2e-3, rtol=2e-3)


def test_a_gradient_is_never_lost_at_a_reentrant_checkpoint():
    def run(m, x):
        y = m.norm(x)
        return checkpoint(m.relu, y, use_reentrant=True) if m.training else m.relu(y)

    with pytest.raises(InputError, match="use_reentrant=False"):
        swapped(Steps(run), match=False).train()(images())


def test_a_hook_and_a_cut_see_the_norms_true_output():
    original, x = stock("resnet"), images()
    model, seen = swap_activations(copy.deepcopy(original), "adashift-b", x), []
    expected = original.bn1(original.conv1(x))
    cut = nn.Sequential(model.conv1, model.bn1)(x)
    assert torch.equal(cut, expected)
    assert cut.detach().numpy().tolist() == expected.tolist()
    model.bn1.register_forward_hook(lambda norm, inputs, y: seen.append(y))
    model(x)
    assert type(seen[0]) is torch.Tensor
    assert torch.equal(seen[0], expected)


def test_threads_share_a_model():
    model = swapped(settled(BUILDERS["resnet"]()))
    batches = [images(1) for _ in range(24)]
    with fused_kernels(False), ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(model, batches)), list(map(model, batches)))


def test_the_plain_path_runs_on_a_torch_without_a_private_name():
    code = """
import torch, torchvision
del torch._C._is_fwd_grad_enabled
import mmadashift
x, model = torch.randn(2, 3, 32, 32), torchvision.models.resnet18()
mmadashift.swap_activations(model, "adashift-b", x)(x).sum().backward()
"""
    result = run_python("-c", code)
    assert result.returncode == 0, result.stderr
    assert "plain PyTorch, since this torch lacks torch._C._is_fwd_grad" in result.stderr
