"""What configs can name. Types in mmengine's root registries resolve under every scope."""

from importlib import import_module
from types import ModuleType

from mmadashift_startup.imports import after_import

from .upstream.lazy_registry import register_lazily

# For each of mmengine's registries: the modules of this package, and the types in each.
_TYPES = {
    "MODELS": {
        "activations.adashift": "AdaShift",
        "activations.variants": "AdaShiftB AdaShiftMA AdaShiftN1 AdaShiftN2 AdaShiftHybMerge "
        "AdaShiftX",
        "activations.shifts": "GlobalShift AttentionShift",
        "activations.merge_shifts": "AttentionMergeShift ConvMergeShift",
        "activations.gates": "SigmoidGate GELUGate MishGate TanhGate",
        "activations.fractional": "FractionalReLU FractionalSoftplus FractionalTanh "
        "FractionalSwish FractionalTwoParameter",
        "activations.baselines.smooth": "LearnableSwish SMU SMU1 ErfAct Pserf",
        "activations.baselines.acon": "AconC MetaAconC",
        "activations.baselines.pwlu": "PWLU",
        "activations.baselines.iieu": "IIEUB",
        "backbones.resnet": "AdaShiftResNet",
        "backbones.resnet_cifar": "AdaShiftResNetCIFAR",
        "backbones.convnext": "AdaShiftConvNeXt",
        "backbones.mobile": "AdaShiftMobileNetV2 AdaShiftShuffleNetV2",
        "backbones.swapped": "SwappedModel",
        "tasks.segmentation.bilinear": "RepeatableSegformerHead",
        "tasks.segmentation.class_balance": "BalancedCrossEntropyLoss",
    },
    "DATASETS": {
        "datasets.kitti_materials": "KITTIMaterialsDataset",
        "datasets.cifar": "CIFARDataset",
        "datasets.classification": "CheckedClassDataset CheckedImageNet ClassificationFolder",
        "datasets.coco": "CheckedCocoDataset DetectionFolder",
        "datasets.segmentation": "CheckedSegDataset SegmentationFolder",
    },
    "HOOKS": {
        "tasks.segmentation.class_balance": "ClassBalanceHook",
        "engine.hooks.curves": "CurveHook",
        "engine.hooks.activation_log": "ActivationLogHook",
        "engine.hooks.pwlu_warmup": "PWLUWarmUpHook",
        "engine.hooks.checkpoint": "SafeCheckpointHook",
        "engine.hooks.losses": "LossReaderHook",
        "engine.hooks.patience": "PatienceHook",
        "engine.hooks.logger": "FirstRankLoggerHook",
    },
    "METRICS": {
        "tasks.segmentation.iou_metric": "AllClassIoUMetric",
        "tasks.detection.coco_metric": "CheckedCocoMetric FolderCocoMetric",
    },
    "TRANSFORMS": {"datasets.cifar": "LoadCIFARImage", "datasets.decoding": "LoadImageAsViewed"},
    "RUNNERS": {"engine.runner": "AdaShiftRunner"},
}
# Type name: (registry, where the class is).
COMPONENTS = {
    name: (registry, f"mmadashift.{module}:{name}")
    for registry, modules in _TYPES.items()
    for module, names in modules.items()
    for name in names.split()
}
# mmcv registers torch's other activations.
COMPONENTS["Mish"] = ("MODELS", "torch.nn:Mish")


def install() -> None:
    after_import("mmengine.registry", _register_components)
    after_import("mmengine.runner.checkpoint", _register_checkpoint_sources)


def _register_components(registries: ModuleType) -> None:
    for name, (registry, location) in COMPONENTS.items():
        register_lazily(getattr(registries, registry), name, location)


def _register_checkpoint_sources(checkpoint: ModuleType) -> None:
    for pattern, loader in import_module("mmadashift.checkpoints.sources").LOADERS.items():
        checkpoint.CheckpointLoader.register_scheme(pattern, loader, force=True)
