"""Without a GPU: no step uses an operator that torch lists as having no deterministic CUDA form."""

import re

import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from mmadashift.tasks.segmentation.bilinear import RepeatableBilinear

from .running import train

# From each name in the list of torch.use_deterministic_algorithms to its operators.
LISTED = {
    "AvgPool3d": "avg_pool3d_backward",
    "AdaptiveAvgPool": r"_adaptive_avg_pool\dd_backward",
    "MaxPool": r"(adaptive_|fractional_)max_pool\dd_backward|max_pool3d_with_indices_backward",
    "MaxUnpool": r"max_unpool\dd",
    "interpolate": r"_?upsample_(linear|bilinear|bicubic|trilinear).*_backward",
    "Pad": r"(reflection|replication)_pad\dd_backward",
    "NLLLoss": "nll_loss.*",
    "CTCLoss": "_ctc_loss_backward",
    "EmbeddingBag": "_embedding_bag.*backward",
    "put_": "put_?",
    "histc": "histc",
    "bincount": "bincount with weights",
    "kthvalue": "kthvalue",
    "median": "(nan)?median",
    "grid_sample": r"grid_sampler_\dd_backward",
    "cumsum": "cumsum_? of floats",
    "scatter_reduce": "scatter_reduce_?",
    "resize_": "resize_ of quantized",
}


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        if name == "bincount" and len(args) > 1 and args[1] is not None:
            name += " with weights"
        if name.startswith("cumsum") and args[0].is_floating_point():
            name += " of floats"
        self.names.add(name)
        return function(*args, **kwargs or {})


def listed(names):
    return {name for name in names if re.fullmatch("|".join(LISTED.values()), name)}


def test_the_table_covers_torchs_list():
    text = torch.use_deterministic_algorithms.__doc__.partition(
        "nondeterministic operations will throw"
    )[2]
    # Older versions go on with those that need cuBLAS's variable, which the runner sets.
    text = text.partition("CUBLAS_WORKSPACE_CONFIG")[0]
    documented = re.findall(r"\* :\w+:`([\w.]+)`", text)
    assert len(documented) > 15
    assert [name for name in documented if not any(key in name for key in LISTED)] == []


def test_the_stock_segmentor_is_caught(projects):
    options = {
        "model.decode_head.type": "SegformerHead",
        "model.decode_head.loss_decode.type": "CrossEntropyLoss",
        "val_evaluator.type": "IoUMetric",
        "default_hooks.checkpoint.save_best": None,
    }
    with Operators() as operators:
        train(projects["kitti_materials"], options)
    assert {"histc", "upsample_bilinear2d_backward", "nll_loss2d_forward"} <= listed(
        operators.names
    )


@pytest.mark.each_value
@pytest.mark.parametrize("act_cfg", ["adashift-b", "adashift-hyb", "fractional-swish"])
def test_the_plain_path(project, act_cfg):
    with Operators() as operators:
        train(project, {"model.backbone.act_cfg": act_cfg, "train_cfg.max_epochs": 1})
    assert "convolution_backward" in operators.names
    assert listed(operators.names) == set()
    assert torch.are_deterministic_algorithms_enabled()
    assert not torch.is_deterministic_algorithms_warn_only_enabled()


def test_the_fused_path(project):
    pytest.importorskip("numba")
    # A dispatch mode would select the plain path.
    with torch.profiler.profile() as profile:
        train(project, {"train_cfg.max_epochs": 1})
    names = {event.key.removeprefix("aten::") for event in profile.key_averages()}
    assert "convolution_backward" in names
    assert any("FusedSite" in name for name in names), "the fused path did not run"
    assert listed(names) == set()


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("size", [(5, 7), (20, 28), (13, 9), (2, 3)])
def test_our_bilinear_is_torchs(size, align_corners):
    x = torch.randn(2, 3, 5, 7, dtype=torch.float64, requires_grad=True)
    expected = functional.interpolate(x, size, None, "bilinear", align_corners)
    with RepeatableBilinear():
        actual = functional.interpolate(x, size, None, "bilinear", align_corners)
    assert "Bilinear" in type(actual.grad_fn).__name__ != type(expected.grad_fn).__name__
    upstream = torch.randn_like(expected)
    gradients = [torch.autograd.grad(y, x, upstream) for y in (actual, expected)]
    torch.testing.assert_close((actual, gradients[0]), (expected, gradients[1]))
