"""A program that never names the plugin. It prints what it finds in the stock libraries."""

import inspect
import json
import logging
import pickle
import sys
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path

import mmcv.ops
import torch
from mmcv.cnn import ConvModule
from mmengine import MODELS, Config, MMLogger, Registry
from mmengine.config.utils import MODULE2PACKAGE
from mmengine.logging import HistoryBuffer
from mmengine.runner import checkpoint


def fails(error, function, *arguments, **options):
    try:
        function(*arguments, **options)
    except error:
        return True
    return False


def activation_widths():
    given = {}
    MODELS.register_module("Spy", module=lambda **options: given.update(options))
    ConvModule(3, 5, 1, act_cfg=dict(type="Spy"))
    child = Registry("child", parent=MODELS, scope="child")
    return given == dict(inplace=True) and child.build_func is MODELS.build_func


def inferencer_scopes():
    from mmdet.apis import DetInferencer
    from mmpretrain.apis.base import BaseInferencer
    from mmseg.apis import MMSegInferencer

    calls = [kind.__call__ for kind in (DetInferencer, MMSegInferencer, BaseInferencer)]
    sets_none = not any("scope" in inspect.getsource(f) for f in [*calls, BaseInferencer.__init__])
    return sets_none and not any(hasattr(call, "__wrapped__") for call in calls)


def lazy_registry():
    registry = Registry("own")
    names = list(inspect.signature(registry._register_module).parameters)
    return (
        fails(TypeError, registry.register_module, "Mish", module="torch.nn:Mish")
        and names == ["module", "module_name", "force"]
        and registry.module_dict is registry._module_dict
    )


def log_relay():
    logger = MMLogger.get_instance("run")
    return logger.parent is None and logger is not logging.getLogger("run")


def package_paths():
    sys.modules["pkg_resources"] = None
    Path("base.py").write_text("_base_ = 'mmdet::_base_/default_runtime.py'")
    return fails(ImportError, Config.fromfile, "base.py")


def safe_unpickling():
    torch.save(HistoryBuffer(), "history.pth")
    restricts = inspect.signature(checkpoint.load_url).parameters["weights_only"].default
    return (
        fails(pickle.UnpicklingError, torch.load, "history.pth", weights_only=True)
        and not restricts
    )


def transformers5():
    """The test has put the metadata of transformers 5 on the path."""
    return import_module("mmpretrain.utils.dependency").WITH_MULTIMODAL


def mmcv_ops():
    if PathFinder.find_spec("mmcv._ext", mmcv.__path__):
        return True
    del sys.modules["mmcv._ext"]
    return fails(ImportError, mmcv.utils.ext_loader.load_ext, "_ext", ["nms"])


def prefix():
    _, scope = Config._get_cfg_path("mmdet::_base_/default_runtime.py", "")
    return scope == "mmdet" and not any("shift" in name for name in MODULE2PACKAGE)


if __name__ == "__main__":
    boxes = torch.tensor([[0.0, 0, 9, 9], [1, 1, 9, 9]])
    found = dict(kept=mmcv.ops.nms(boxes, torch.tensor([0.2, 0.9]), 0.5)[1].tolist())
    faults = {name: globals()[name]() for name in sys.argv[1:]}
    found |= dict(faults=faults, modules=list(sys.modules), types=list(MODELS.module_dict))
    Path("found.json").write_text(
        json.dumps(found | dict(schemes=list(checkpoint.CheckpointLoader._schemes)))
    )
