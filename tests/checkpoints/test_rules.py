import pytest
import torch
from mmengine.runner import load_checkpoint
from safetensors.torch import save_file
from torch import nn

from mmadashift import AdaShiftResNet
from mmadashift.checkpoints.loading import load_model
from mmadashift.checkpoints.reading import read_checkpoint
from mmadashift.errors import InputError

from ..tiny import BACKBONE, assert_same_weights


def backbone(**options):
    return AdaShiftResNet(**{**BACKBONE, **options})


def whole(model, classes=3):
    return nn.ModuleDict(dict(backbone=model, head=nn.Linear(2, classes)))


def by_init_cfg(model, source):
    torch.save(source.state_dict(), "start.pth")
    model.init_cfg = dict(type="Pretrained", checkpoint="start.pth")
    model.init_weights()


def by_our_loader(model, source):
    load_model(whole(model), whole(source).state_dict(), "start.pth", trained=False)


def by_mmengine(model, source):
    torch.save(dict(state_dict=whole(source).state_dict()), "start.pth")
    load_checkpoint(whole(model), "start.pth")


@pytest.fixture(params=[by_init_cfg, by_our_loader, by_mmengine])
def load(request):
    return request.param


RELU = dict(act_cfg="relu")
FROZEN_AFFINE = dict(norm_cfg=dict(type="BN", requires_grad=False))


@pytest.mark.parametrize(
    ("saved", "built"),
    [
        (RELU, {}),
        (RELU, dict(match=False)),
        (RELU, dict(norm_eval=True)),
        (RELU, dict(FROZEN_AFFINE, act_cfg="silu")),
        (RELU, dict(norm_eval=True, act_cfg="fractional-relu")),
        (RELU, dict(norm_eval=True, act_cfg="pwlu")),
        (RELU, dict(frozen_stages=1, stock_stages=1)),
        (RELU, dict(frozen_stages=2, norm_eval=True, **RELU)),
        (RELU, dict(zero_init_residual=True)),
        ({}, dict(frozen_stages=1, norm_eval=True)),
        (dict(stock_stages=1), {}),
        (dict(act_cfg="silu"), {}),
        (dict(act_cfg="silu"), dict(act_cfg="silu", frozen_stages=1, norm_eval=True)),
    ],
    ids=str,
)
def test_starts_that_work(load, saved, built):
    source, model = backbone(**saved), backbone(**built)
    for parameter in source.parameters():
        parameter.data.normal_()
    expected = {key: value.clone() for key, value in model.state_dict().items()}
    load(model, source)
    loaded = {k: v for k, v in source.state_dict().items() if not k.endswith("record")}
    found, expected = (
        {key: value for key, value in weights.items() if not key.endswith(("sharpness", "sample"))}
        for weights in (model.state_dict(), expected | loaded)
    )
    assert_same_weights(found, expected)


@pytest.mark.parametrize(
    ("saved", "built", "message"),
    [
        (RELU, dict(frozen_stages=0), "stock weights.* act1,.*stock_stages=0"),
        (RELU, dict(frozen_stages=2, stock_stages=1), "layer2.0.act1.*stock_stages=2"),
        (RELU, dict(norm_eval=True, match=False), "Drop model.backbone.match=False"),
        (RELU, dict(norm_eval=True, act_cfg="erfact"), "cannot be matched.*norm_eval=False"),
        (RELU, dict(FROZEN_AFFINE, act_cfg="swish"), "cannot be matched.*requires_grad=True"),
        (dict(act_cfg="tanh"), dict(norm_eval=True), "Tanh weights.*cannot be matched"),
        (dict(stock_stages=1), dict(frozen_stages=1), "stock_stages=1"),
        ({}, RELU, "AdaShift weights at the ReLU sites"),
        ({}, dict(stock_stages=1), "stock_stages=-1"),
        (dict(act_cfg=dict(type="PReLU")), {}, "not those of the AdaShiftB site"),
        ({}, dict(act_cfg="adashift-ma"), "GlobalShift.*not those of the AdaShiftMA site"),
        ({}, dict(act_cfg=dict(type="AdaShiftB", gate="gelu")), "SigmoidGate.*model has.*GELUGate"),
        ({}, dict(act_cfg=dict(type="AdaShiftB", prototype="CG6")), "model has.*CG6"),
        ({}, dict(act_cfg=dict(type="AdaShiftB", standardize=False)), "model has.*unstandardized"),
        (dict(act_cfg="fractional-swish"), dict(act_cfg="fractional-tanh"), "has FractionalSwish"),
        (dict(act_cfg="smu"), dict(act_cfg="smu-1"), "model has SMU1"),
        (
            dict(act_cfg="adashift-ma-n1"),
            dict(act_cfg=dict(scheme="adashift-ma-n1", released=True)),
            "model has.*released",
        ),
        (dict(act_cfg="silu"), dict(frozen_stages=0, **RELU), "SiLU weights at the ReLU site act1"),
        ({}, dict(depth=26), "leaves 12 of 29 backbone convolutions unloaded"),
        (dict(depth=26), {}, "convolutions that the backbone lacks: layer1.1.conv1"),
        (dict(base_channels=8), {}, "layer1.0.conv1.weight has shape"),
    ],
    ids=str,
)
def test_starts_that_cannot_work_change_nothing(load, saved, built, message):
    model = backbone(**built)
    model.layer4[0].bn3.running_mean.fill_(7)
    with pytest.raises(InputError, match=message):
        load(model, backbone(**saved))
    assert model.layer4[0].bn3.running_mean.eq(7).all()


def test_group_norm_learns_despite_norm_eval(load):
    options = dict(norm_cfg=dict(type="GN", num_groups=2), norm_eval=True)
    source, model = backbone(**options, **RELU), backbone(**options)
    load(model, source)
    assert torch.equal(model.conv1.weight, source.conv1.weight)


def test_a_new_head_starts_afresh_in_training_only():
    source, model = whole(backbone(), classes=5), whole(backbone())
    with pytest.raises(InputError, match="check num_classes"):
        load_model(model, source.state_dict(), "start.pth", trained=True)
    load_model(model, source.state_dict(), "start.pth", trained=False)
    assert_same_weights(model.backbone.state_dict(), source.backbone.state_dict())


def test_a_backbone_alone_is_not_a_trained_model():
    with pytest.raises(InputError, match=r"start\.pth.*no weights for head\.weight"):
        load_model(whole(backbone()), backbone().state_dict(), "start.pth", trained=True)


def test_the_record_survives_safetensors_and_half_precision():
    weights = backbone(act_cfg="silu").state_dict()
    save_file({key: value.half() for key, value in weights.items()}, "start.safetensors")
    weights = read_checkpoint("start.safetensors")["state_dict"]
    backbone(act_cfg="silu", frozen_stages=1).load_state_dict(weights)
    with pytest.raises(InputError, match="SiLU weights at the Mish site"):
        backbone(act_cfg="mish", frozen_stages=1).load_state_dict(weights)


@pytest.mark.parametrize(
    ("text", "message"), [(b'{"format": 5, "sites": {}}', "Upgrade mmadashift"), (b"{", "damaged")]
)
def test_a_record_that_cannot_be_read(text, message):
    weights = backbone().state_dict() | dict(activation_record=torch.tensor(list(text)))
    with pytest.raises(InputError, match=message):
        backbone().load_state_dict(weights)
