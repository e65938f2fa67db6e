from importlib.util import find_spec

import numpy as np
import pytest
import torch
from mmengine.registry import MODELS
from torch import nn

from mmadashift.ops.branches import Branch

from ..tiny import ROOT

LAYERS = dict(
    b=dict(type="AdaShiftB"),
    b_proj=dict(type="AdaShiftB", projection=True),
    ma=dict(type="AdaShiftMA"),
    ma_small=dict(type="AdaShiftMA"),
    ma_anysize=dict(type="AdaShiftMA"),
    ma_proj=dict(type="AdaShiftMA", projection=True),
    n1=dict(type="AdaShiftN1"),
    n1_released=dict(type="AdaShiftN1", released=True),
    n2=dict(type="AdaShiftN2"),
    hyb_merge_down=dict(type="AdaShiftHybMerge"),
    hyb_merge_identity=dict(type="AdaShiftHybMerge"),
    iieu_b_1x1=dict(type="IIEUB"),
    iieu_b_3x3=dict(type="IIEUB"),
    acon_c=dict(type="AconC"),
    meta_acon_train=dict(type="MetaAconC"),
    meta_acon_eval=dict(type="MetaAconC"),
    smu=dict(type="SMU", alpha=0.17),
    smu1=dict(type="SMU1", alpha=0.17),
    frac_relu=dict(type="FractionalReLU"),
    frac_softplus=dict(type="FractionalSoftplus"),
    frac_swish=dict(type="FractionalSwish"),
    frac_tanh=dict(type="FractionalTanh"),
    frac_two_param=dict(type="FractionalTwoParameter"),
)
TABULATED = ["frac_softplus", "frac_swish", "frac_tanh", "frac_two_param"]
FUSED_OR_TABULATED = [name for name in LAYERS if name.startswith(("b", "ma", "n", "hyb", "frac"))]
RENAMES = {
    "shift.": "",
    "_norm.weight": "_gain",
    "_norm.bias": "_bias",
    "projection": "proj",
    "raw_": "",
    "running_": "",
    "bn1.weight": "bn1_gain",
    "bn2.weight": "bn2_gain",
    ".": "_",
}


def vector_name(key):
    for ours, theirs in RENAMES.items():
        key = key.replace(ours, theirs)
    return key


def convolution(vector, name, leaves):
    if name not in vector:
        return None
    weight = vector[name] if vector[name].ndim == 4 else vector[name][..., None, None]
    geometry = {key: int(vector[key]) for key in ("stride", "padding") if key in vector}
    conv = nn.Conv2d(weight.shape[1], weight.shape[0], weight.shape[2], **geometry)
    leaves[name] = conv.weight = nn.Parameter(weight)
    return conv


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(path.stem, torch.float64) for path in sorted(ROOT.glob("tests/vectors/*.npz"))]
    + [(name, torch.float32) for name in FUSED_OR_TABULATED],
    ids=str,
)
def test_outputs_and_gradients(name, dtype):
    stored = np.load(ROOT / f"tests/vectors/{name}.npz")
    vector = {key: torch.from_numpy(value).to(dtype) for key, value in stored.items()}
    layer = MODELS.build(dict(LAYERS[name], channels=vector["y"].shape[1])).to(dtype)
    layer.train(not name.endswith("_eval"))
    leaves = {vector_name(key): value for key, value in layer.state_dict(keep_vars=True).items()}
    for key in leaves.keys() & vector.keys():
        leaves[key].data.copy_(vector[key].view_as(leaves[key]))
    for key in vector.keys() & {"x", "main", "shortcut", "conv_input"}:
        leaves[key] = vector[key].requires_grad_()

    if "main" in vector:
        main = vector["main"]
        y = layer(
            Branch(main, conv=convolution(vector, "conv3_weight", leaves), conv_input=main),
            Branch(vector["shortcut"], conv=convolution(vector, "down_weight", leaves)),
        )
    else:
        conv = convolution(vector, "conv_weight", leaves)
        y = layer(Branch(vector["x"], conv=conv, conv_input=vector.get("conv_input")))
    if dtype == torch.float32 and layer.has_kernel and find_spec("numba"):
        assert "FusedSite" in y.grad_fn.name(), "the fused path did not run"
    y.backward(vector["upstream"])

    for key in ["y", *(key for key in stored if key.startswith("grad_"))]:
        actual = y if key == "y" else leaves[key.removeprefix("grad_")].grad
        expected = torch.from_numpy(stored[key])
        error = (actual.reshape_as(expected) - expected).abs() / expected.abs().clamp(min=1)
        assert error.max() < (1e-4 if name in TABULATED or dtype == torch.float32 else 1e-9), key
