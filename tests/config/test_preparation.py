import copy
from pathlib import Path

import pytest
import torch
from mmengine.registry import init_default_scope

from mmadashift.config.options import Options, Purpose
from mmadashift.config.preparation import prepare
from mmadashift.config.unknown_options import naming_unknown_options
from mmadashift.shipped import shipped_configs

from ..stock import CONFIGS, SWAPPED
from ..tiny import experiment, read_shipped


def test_the_given_config_and_options_stay_as_they_were(projects):
    cfg, hooks = projects["imagenet"].whole_config(), [dict(type="EMAHook")]
    before = copy.deepcopy(cfg.to_dict())
    options = Options(Purpose.TRAIN, activation="silu", cfg_options=dict(custom_hooks=hooks))
    prepared = prepare(cfg, options).cfg
    prepared.custom_hooks[0]["momentum"] = 1
    assert prepared.model.backbone.act_cfg == "silu"
    assert (cfg.to_dict(), hooks) == (before, [dict(type="EMAHook")])


@pytest.mark.parametrize(
    ("purpose", "in_config", "given", "source", "resumes"),
    [
        (Purpose.TRAIN, {}, {}, "init.pth", False),
        (Purpose.TRAIN, {}, dict(pretrained="given.pth"), "given.pth", False),
        (Purpose.TRAIN, dict(load_from="whole.pth"), {}, "whole.pth", False),
        (Purpose.TRAIN, dict(load_from="whole.pth"), dict(resume="auto"), "whole.pth", False),
        (Purpose.TRAIN, dict(load_from="whole.pth"), dict(resume="given.pth"), "given.pth", True),
        (Purpose.TRAIN, dict(load_from="whole.pth", resume=True), {}, "whole.pth", True),
        (Purpose.TRAIN, {}, dict(resume="auto", work_dir="old"), "old/epoch_2.pth", True),
        (Purpose.VERIFY, dict(load_from="whole.pth", resume=True), {}, "init.pth", False),
        (Purpose.COMPARE, dict(load_from="whole.pth"), {}, "whole.pth", False),
        (
            Purpose.TEST,
            dict(load_from="whole.pth", resume=True),
            dict(checkpoint="given.pth"),
            "given.pth",
            False,
        ),
        (Purpose.BUILD, {}, {}, None, False),
    ],
    ids=str,
)
def test_which_weights_a_run_starts_from(projects, purpose, in_config, given, source, resumes):
    Path("old").mkdir()
    for name in ("init", "given", "whole", "old/epoch_2"):
        torch.save(dict(weight=torch.ones(1)), f"{name}.pth")
    cfg = projects["imagenet"].whole_config(**in_config)
    cfg.model.backbone.init_cfg = dict(type="Pretrained", checkpoint="init.pth")
    cfg, _, start = prepare(cfg, Options(purpose, **given))
    assert (start.source, cfg.get("resume", False)) == (source, resumes)
    # The runner reads the config alone.
    assert source in (None, cfg.get("load_from") or cfg.model.backbone.init_cfg.checkpoint)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        (
            "model.bbox_head.num_class=3",
            "RetinaHead has no option 'num_class'. Did you mean 'num_classes'?",
        ),
        ("model.bbox_head.loss_cls.zeta=3", "FocalLoss has no option 'zeta'"),
        ("model.backbone.norm_cfg.momentun=0.1", "Did you mean 'momentum'?"),
        ("train_dataloader.batchsize=2", "DataLoader has no option 'batchsize'"),
        ("train_dataloader.dataset.indexes=2", "CocoDataset has no option 'indexes'"),
        ("optim_wrapper.optimizer.rate=2", "SGD has no option 'rate'"),
        ("default_hooks.logger.intervall=2", "LoggerHook has no option 'intervall'"),
    ],
)
def test_an_option_that_a_class_lacks_is_named(projects, capsys, option, message):
    assert projects["retinanet"].train("--cfg-options", option) == 1
    assert message in capsys.readouterr().err


def test_no_working_config_is_blamed_for_another_type_error():
    configs = [experiment(name) for name in shipped_configs() if "compare" not in name]
    for cfg in [*configs, *map(read_shipped, [*CONFIGS.values(), *SWAPPED.values()])]:
        init_default_scope(cfg.default_scope)
        with pytest.raises(TypeError, match="of its own"), naming_unknown_options(cfg):
            raise TypeError("of its own")
