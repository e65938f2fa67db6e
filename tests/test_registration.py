from importlib import import_module

import pytest
from mmengine.registry import DefaultScope

import mmadashift

from .tiny import BACKBONE, run_python

# Users' configs have these names, so none may go or change its registry.
PUBLIC_TYPES = dict(
    MODELS="""AdaShift AdaShiftB AdaShiftMA AdaShiftN1 AdaShiftN2 AdaShiftHybMerge AdaShiftX
    GlobalShift AttentionShift AttentionMergeShift ConvMergeShift SigmoidGate
    GELUGate MishGate TanhGate FractionalReLU FractionalSoftplus FractionalTanh
    FractionalSwish FractionalTwoParameter LearnableSwish SMU SMU1 ErfAct Pserf
    AconC MetaAconC PWLU IIEUB AdaShiftResNet AdaShiftResNetCIFAR AdaShiftConvNeXt
    AdaShiftMobileNetV2 AdaShiftShuffleNetV2 SwappedModel RepeatableSegformerHead
    BalancedCrossEntropyLoss""",
    DATASETS="""KITTIMaterialsDataset CIFARDataset CheckedClassDataset CheckedImageNet
    CheckedCocoDataset CheckedSegDataset
    ClassificationFolder DetectionFolder SegmentationFolder""",
    HOOKS="""ClassBalanceHook CurveHook ActivationLogHook PWLUWarmUpHook SafeCheckpointHook
    FirstRankLoggerHook""",
    METRICS="""AllClassIoUMetric CheckedCocoMetric FolderCocoMetric""",
    TRANSFORMS="""LoadCIFARImage""",
    RUNNERS="""AdaShiftRunner""",
)


@pytest.mark.parametrize("scope", ["mmdet", "mmseg", "mmpretrain"])
def test_types_resolve_without_a_prefix(scope):
    models = __import__(f"{scope}.registry").registry.MODELS
    with DefaultScope.overwrite_default_scope(scope):
        backbone = models.build(dict(type="AdaShiftResNet", **BACKBONE))
    assert isinstance(backbone, mmadashift.AdaShiftResNet)
    assert isinstance(backbone.act1, mmadashift.AdaShiftB)


@pytest.mark.parametrize("imports", ["mmadashift, mmengine.runner", "mmengine.runner, mmadashift"])
def test_either_import_order_registers_and_loads_no_task_library(imports):
    code = f"""
import sys, {imports}
from mmadashift import AdaShiftB
assert mmengine.MODELS.get("AdaShiftB") is AdaShiftB
assert "hf://" in mmengine.runner.CheckpointLoader._schemes
assert not sys.modules.keys() & {{"mmdet", "mmseg", "mmpretrain"}}
import mmcv.ops
"""
    result = run_python("-c", code)
    assert result.returncode == 0, result.stderr


def test_a_users_type_of_the_same_name_wins_in_either_order():
    code = """
from mmengine import MODELS
class Mish: pass
class PWLU: pass
MODELS.register_module(module=Mish)
import mmadashift
MODELS.register_module()(PWLU)
assert (MODELS.get("Mish"), MODELS.get("PWLU"), MODELS.get("SMU")) == (Mish, PWLU, mmadashift.SMU)
MODELS.register_module(module=PWLU)
"""
    # Two of the user's own still collide.
    stderr = run_python("-c", code).stderr
    assert "line 9" in stderr
    assert "PWLU is already registered" in stderr


@pytest.mark.parametrize("scope", ["mmdet", "mmseg", "mmpretrain"])
@pytest.mark.parametrize("registry", PUBLIC_TYPES)
def test_each_library_finds_our_class_under_each_public_name(registry, scope):
    found = getattr(import_module(f"{scope}.registry"), registry)
    for name in PUBLIC_TYPES[registry].split():
        kind = found.get(name)
        assert kind is not None, name
        assert (kind.__name__, kind.__module__.partition(".")[0]) == (name, "mmadashift")
        assert name in mmadashift.__all__
