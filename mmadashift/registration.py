"""What configs can name. Types in mmengine's root registries resolve under every scope."""

from importlib import import_module
from types import ModuleType

from .upstream.import_hooks import after_import
from .upstream.lazy_registry import register_lazily

# Type name: (mmengine registry, module of this package).
COMPONENTS = {
    "AdaShiftB": ("MODELS", "activations"),
    "AdaShiftResNet": ("MODELS", "backbones"),
    "AdaShiftRunner": ("RUNNERS", "engine.runner"),
    "AllClassIoUMetric": ("METRICS", "engine.iou_metric"),
    "BalancedCrossEntropyLoss": ("MODELS", "engine.class_balance"),
    "ClassBalanceHook": ("HOOKS", "engine.class_balance"),
    "KITTIMaterialsDataset": ("DATASETS", "datasets.kitti_materials"),
}


def location_of(name: str) -> str:
    return f"mmadashift.{COMPONENTS[name][1]}:{name}"


def install() -> None:
    after_import("mmengine.registry", _register_components)
    after_import("mmengine.runner.checkpoint", _register_checkpoint_sources)


def _register_components(registries: ModuleType) -> None:
    for name, (registry, _) in COMPONENTS.items():
        register_lazily(getattr(registries, registry), name, location_of(name))


def _register_checkpoint_sources(checkpoint: ModuleType) -> None:
    for pattern, loader in import_module("mmadashift.checkpoints.sources").LOADERS.items():
        checkpoint.CheckpointLoader.register_scheme(pattern, loader, force=True)
