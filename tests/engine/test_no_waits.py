"""Each shipped recipe's step, at full width, reads nothing from its device."""

import pytest
import torch
from mmengine.registry import RUNNERS
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from mmadashift.engine.loading.parcels import pack
from mmadashift.engine.stepping.step import BatchedStep, step_for
from mmadashift.shipped import shipped_configs
from mmadashift.tasks import task_of

from ..tasks.test_batched_losses import masks, photos, scenes
from ..tiny import experiment, forget_earlier_runs
from .cards import WAITING

QUICK = ["retinanet_adashift_b", "segmenter_adashift_b", "imagenet_adashift_b_300e"]
RECIPES = [
    pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow)
    for name in shipped_configs()
    if not name.startswith("compare")
]
BATCHES = dict(
    mmdet=lambda: scenes([((64, 96), 3, 1), ((50, 70), 0, 0)]),
    mmseg=lambda: masks([(64, 64), (40, 64)], (0, 1, 255)),
    mmpretrain=lambda: photos([(64, 64)] * 2),
)


class NoUploads(TorchFunctionMode):
    """Sending values from Python waits for the card too, and a graph cannot do it."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        is_upload = function in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor)
        if function is torch.Tensor.to:
            is_upload = args[0].device != result.device
        assert not is_upload, function
        return result


class NoReading(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert operator.overloadpacket.__name__ not in WAITING
        return operator(*args, **kwargs or {})


def runner_of(name):
    cfg = experiment(name)
    cfg.work_dir = "work"
    if name.startswith("detector"):  # Its classes come from the data.
        task_of(cfg).set_class_count(cfg, 80)
    forget_earlier_runs()
    runner = RUNNERS.build(cfg)
    runner.model.train()
    runner.optim_wrapper = runner.build_optim_wrapper(runner.optim_wrapper)
    return runner


def on_meta_tensors(model, losses_of):
    """These have no values, so a reading or a shape that depends on them raises."""
    with NoUploads():
        model.parse_losses(losses_of())[0].backward()


@pytest.mark.parametrize("name", RECIPES)
def test_the_step(name):
    runner = runner_of(name)
    model, wrapper = runner.model, runner.optim_wrapper
    assert isinstance(step_for(runner), BatchedStep)
    assert len(wrapper.optimizer.param_groups) <= 4
    if torch.__version__ >= "2.6":
        for parameter in (each for each in model.parameters() if each.requires_grad):
            parameter.grad = torch.ones_like(parameter)
        with NoReading():
            wrapper.step()
        wrapper.zero_grad()

    loss = task_of(runner.cfg).batched_loss(model.to("meta"), few_shapes=True)
    parcel = pack(BATCHES[runner.cfg.default_scope](), loss.stacker)
    tensors = parcel.stacked_in(parcel.stacked_content().to("meta"))
    on_meta_tensors(model, lambda: loss(tensors))
    assert all(p.grad is not None for p in model.parameters() if p.requires_grad)


@pytest.mark.parametrize("name", QUICK)
def test_the_librarys_loss_is_caught(name):
    model = runner_of(name).model
    model.train()
    data = model.data_preprocessor(BATCHES[type(model).__module__.partition(".")[0]](), True)
    if "imagenet" in name:  # Mixup has run on the host, so take the labels as they were.
        data["data_samples"] = BATCHES["mmpretrain"]()["data_samples"]
    data = model.to("meta").data_preprocessor.cast_data(data)
    with pytest.raises((AssertionError, RuntimeError, NotImplementedError), match=r"(?i)meta|'to'"):
        on_meta_tensors(model, lambda: model(**data, mode="loss"))
