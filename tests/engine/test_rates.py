"""Each shipped recipe's whole curve, at other batch sizes than its own."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mmengine.optim import build_optim_wrapper
from mmengine.registry import PARAM_SCHEDULERS, init_default_scope

from mmadashift.engine.rates import scale_rates, with_scaled_rates
from mmadashift.engine.schedule import schedule_for
from mmadashift.errors import InputError

from ..tiny import CONFIGS, read_shipped

SHIPPED = [path for path in sorted(CONFIGS.rglob("*.py")) if "_base_" not in path.parts]
STEPS_PER_EPOCH = 2


def wrapper_of(cfg):
    init_default_scope(cfg.default_scope)
    return build_optim_wrapper(torch.nn.Linear(1, 1), dict(optimizer=cfg.optim_wrapper.optimizer))


def curve(cfg, batch):
    wrapper = wrapper_of(cfg)
    factor, _ = scale_rates(wrapper, cfg.auto_scale_lr, batch, cfg.param_scheduler)
    epochs = cfg.train_cfg.max_epochs
    schedulers = []
    for each in schedule_for(SimpleNamespace(cfg={}), cfg.param_scheduler, factor, 1):
        each.setdefault("end", epochs * (1 if each.get("by_epoch", True) else STEPS_PER_EPOCH))
        given = dict(optimizer=wrapper, epoch_length=STEPS_PER_EPOCH)
        schedulers.append(PARAM_SCHEDULERS.build(each, default_args=given))
    rates = []
    wrapper.step()
    for step in range(1, epochs * STEPS_PER_EPOCH + 1):
        rates.append(wrapper.optimizer.param_groups[0]["lr"])
        for scheduler in schedulers:
            if not (scheduler.by_epoch and step % STEPS_PER_EPOCH):
                scheduler.step()
    return np.array(rates)


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_the_whole_curve_scales_as_timm_scales_the_rate(path):
    cfg = read_shipped(str(path))
    base = cfg.auto_scale_lr.base_batch_size
    power = dict(SGD=1, AdamW=0.5, Lamb=0.5)[cfg.optim_wrapper.optimizer.type]
    recipe = curve(cfg, base)
    assert recipe.max() <= 1.001 * cfg.optim_wrapper.optimizer.lr
    for batch in (2, 32, 1024):
        np.testing.assert_allclose(curve(cfg, batch), recipe * (batch / base) ** power, rtol=1e-6)


def test_a_config_can_choose_the_rule():
    cfg = read_shipped("kitti_materials_adashift_b")
    options = dict(cfg.auto_scale_lr, rule="linear")
    assert scale_rates(wrapper_of(cfg), options, 3, None)[0] == 0.25
    with pytest.raises(InputError, match="Did you mean 'sqrt'"):
        scale_rates(wrapper_of(cfg), dict(options, rule="sqr"), 3, None)


def test_only_rates_are_scaled():
    assert with_scaled_rates(dict(type="OneCycleLR", eta_max=[1, 2]), 3)["eta_max"] == [3, 6]
    assert with_scaled_rates(dict(type="CosineAnnealingMomentum", eta_min=1), 3)["eta_min"] == 1
