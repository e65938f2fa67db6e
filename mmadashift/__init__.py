"""AdaShift and fractional activations, and backbones that take them, for OpenMMLab.

Importing this package registers its components and loads no other library: each one is imported
on first use. `mmadashift doctor` therefore runs in a broken environment too.
"""

import pkgutil
from typing import TYPE_CHECKING, Any

from . import registration, upstream
from .version import __version__ as __version__

_EXPORTS = {name: location for name, (_, location) in registration.COMPONENTS.items()} | {
    "Activation": "mmadashift.activations.base:Activation",
    "InputError": "mmadashift.errors:InputError",
    "Model": "mmadashift.apis.model:Model",
    "Result": "mmadashift.tasks.results.base:Result",
    "TopClass": "mmadashift.tasks.results.base:TopClass",
    "load": "mmadashift.apis.model:load",
    "restore": "mmadashift.checkpoints.restoring:restore",
    "Shift": "mmadashift.activations.shifts:Shift",
    "size_activations": "mmadashift.backbones.sizing:size_activations",
    "swap_activations": "mmadashift.activations.swap.any_model:swap_activations",
}
__all__ = list(_EXPORTS)

upstream.install()
registration.install()

# Editors and type checkers read the first branch, and Python runs the second.
if TYPE_CHECKING:
    from torch.nn import Mish as Mish

    from .activations.adashift import AdaShift as AdaShift
    from .activations.base import Activation as Activation
    from .activations.baselines.acon import AconC as AconC, MetaAconC as MetaAconC
    from .activations.baselines.iieu import IIEUB as IIEUB
    from .activations.baselines.pwlu import PWLU as PWLU
    from .activations.baselines.smooth import (
        SMU as SMU,
        SMU1 as SMU1,
        ErfAct as ErfAct,
        LearnableSwish as LearnableSwish,
        Pserf as Pserf,
    )
    from .activations.fractional import (
        FractionalReLU as FractionalReLU,
        FractionalSoftplus as FractionalSoftplus,
        FractionalSwish as FractionalSwish,
        FractionalTanh as FractionalTanh,
        FractionalTwoParameter as FractionalTwoParameter,
    )
    from .activations.gates import (
        GELUGate as GELUGate,
        MishGate as MishGate,
        SigmoidGate as SigmoidGate,
        TanhGate as TanhGate,
    )
    from .activations.merge_shifts import (
        AttentionMergeShift as AttentionMergeShift,
        ConvMergeShift as ConvMergeShift,
    )
    from .activations.shifts import (
        AttentionShift as AttentionShift,
        GlobalShift as GlobalShift,
        Shift as Shift,
    )
    from .activations.swap.any_model import swap_activations as swap_activations
    from .activations.variants import (
        AdaShiftB as AdaShiftB,
        AdaShiftHybMerge as AdaShiftHybMerge,
        AdaShiftMA as AdaShiftMA,
        AdaShiftN1 as AdaShiftN1,
        AdaShiftN2 as AdaShiftN2,
        AdaShiftX as AdaShiftX,
    )
    from .apis.model import Model as Model, load as load
    from .backbones.convnext import AdaShiftConvNeXt as AdaShiftConvNeXt
    from .backbones.mobile import (
        AdaShiftMobileNetV2 as AdaShiftMobileNetV2,
        AdaShiftShuffleNetV2 as AdaShiftShuffleNetV2,
    )
    from .backbones.resnet import AdaShiftResNet as AdaShiftResNet
    from .backbones.resnet_cifar import AdaShiftResNetCIFAR as AdaShiftResNetCIFAR
    from .backbones.sizing import size_activations as size_activations
    from .backbones.swapped import SwappedModel as SwappedModel
    from .checkpoints.restoring import restore as restore
    from .datasets.cifar import CIFARDataset as CIFARDataset, LoadCIFARImage as LoadCIFARImage
    from .datasets.classification import (
        CheckedClassDataset as CheckedClassDataset,
        CheckedImageNet as CheckedImageNet,
        ClassificationFolder as ClassificationFolder,
    )
    from .datasets.coco import (
        CheckedCocoDataset as CheckedCocoDataset,
        DetectionFolder as DetectionFolder,
    )
    from .datasets.decoding import LoadImageAsViewed as LoadImageAsViewed
    from .datasets.kitti_materials import KITTIMaterialsDataset as KITTIMaterialsDataset
    from .datasets.segmentation import (
        CheckedSegDataset as CheckedSegDataset,
        SegmentationFolder as SegmentationFolder,
    )
    from .engine.hooks.activation_log import ActivationLogHook as ActivationLogHook
    from .engine.hooks.checkpoint import SafeCheckpointHook as SafeCheckpointHook
    from .engine.hooks.curves import CurveHook as CurveHook
    from .engine.hooks.logger import FirstRankLoggerHook as FirstRankLoggerHook
    from .engine.hooks.losses import LossReaderHook as LossReaderHook
    from .engine.hooks.patience import PatienceHook as PatienceHook
    from .engine.hooks.pwlu_warmup import PWLUWarmUpHook as PWLUWarmUpHook
    from .engine.runner import AdaShiftRunner as AdaShiftRunner
    from .errors import InputError as InputError
    from .tasks.detection.coco_metric import (
        CheckedCocoMetric as CheckedCocoMetric,
        FolderCocoMetric as FolderCocoMetric,
    )
    from .tasks.results.base import Result as Result, TopClass as TopClass
    from .tasks.segmentation.bilinear import RepeatableSegformerHead as RepeatableSegformerHead
    from .tasks.segmentation.class_balance import (
        BalancedCrossEntropyLoss as BalancedCrossEntropyLoss,
        ClassBalanceHook as ClassBalanceHook,
    )
    from .tasks.segmentation.iou_metric import AllClassIoUMetric as AllClassIoUMetric
else:

    def __getattr__(name: str) -> Any:
        if name not in _EXPORTS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return pkgutil.resolve_name(_EXPORTS[name])

    def __dir__() -> list[str]:
        return sorted({*globals(), *_EXPORTS})
