"""The checks of an environment. Each imports its own libraries, since any may be broken."""

import platform
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import NamedTuple

from ..version import release_of

# As in pyproject.toml.
OLDEST_PYTHON, NEWEST_PYTHON = (3, 10), (3, 13)


class Check(NamedTuple):
    name: str
    # Returns what it found, or raises.
    probe: Callable[[], str]
    remedy: str
    needs: tuple[str, ...] = ()


def _version(module: str, *parts: str) -> str:
    for part in parts:
        import_module(f"{module}.{part}")
    return str(import_module(module).__version__)


def _python() -> str:
    if not OLDEST_PYTHON <= release_of(platform.python_version()) <= NEWEST_PYTHON:
        raise RuntimeError(f"version {platform.python_version()} is not supported")
    return f"{platform.python_version()} at {sys.executable}"


def _torch() -> str:
    import torch

    from ..upstream.safe_unpickling import torch_restricts_unpickling

    if release_of(torch.__version__) < (2, 1):
        raise RuntimeError(f"version {torch.__version__} is older than 2.1")
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU only"
    caution = "; before 2.6 a .pth file can run code, so open only files you trust"
    return f"{torch.__version__}, {device}" + ("" if torch_restricts_unpickling() else caution)


def _numpy() -> str:
    import torch

    torch.zeros(1).numpy()
    return _version("numpy")


def _mmcv() -> str:
    import mmcv
    import torch
    from mmcv.ops import nms
    from mmengine.device import get_device

    from mmadashift_startup.mmcv_ops import TorchOps

    if not mmcv.__version__.startswith("2.1."):
        raise RuntimeError(f"version {mmcv.__version__} is not 2.1")
    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 10, 10]], device=get_device())
    if nms(boxes, boxes.new_tensor([0.2, 0.9]), 0.5)[1].tolist() != [1]:
        raise RuntimeError("nms gives a wrong result")
    compiled = not isinstance(sys.modules["mmcv._ext"], TorchOps)
    return f"{mmcv.__version__}, {'compiled operators' if compiled else 'operators from torch'}"


def _configs() -> str:
    from mmengine.config import Config

    from ..config.reading import find_config

    path = find_config("retinanet_adashift_b")
    Config.fromfile(path)
    return str(path.parent)


def _training_step() -> str:
    import torch
    from mmengine.device import get_device

    from ..backbones.resnet import AdaShiftResNet

    backbone = AdaShiftResNet(14, stem_channels=8, base_channels=8).to(get_device())
    backbone(torch.randn(2, 3, 64, 64, device=get_device()))[-1].sum().backward()
    if not all(parameter.grad.isfinite().all() for parameter in backbone.parameters()):
        raise RuntimeError("the gradients are not finite")
    return f"forward and backward on {get_device()}"


def _kernels() -> str:
    import torch
    from mmengine.device import get_device

    from ..ops.fused.dispatch import BACKENDS, checked_backend
    from ..ops.fused.self_check import Variant

    device = get_device()
    if device not in BACKENDS:
        return f"none for {device}, so activations run as plain PyTorch"
    try:
        backend = checked_backend(Variant(torch.device(device)))
    except ImportError as error:
        remedy = "pip install numba" if device == "cpu" else "a newer torch brings Triton"
        return f"not installed ({error}), so activations run as slower plain PyTorch; {remedy}"
    return f"{backend.NAME} on {device} agrees with the plain path"


_MATCHING_TORCH = "install torch and torchvision as a pair: https://pytorch.org/get-started"

CHECKS = [
    Check("Python", _python, "use Python {}.{} to {}.{}".format(*OLDEST_PYTHON, *NEWEST_PYTHON)),
    Check("torch", _torch, _MATCHING_TORCH),
    Check(
        "numpy",
        _numpy,
        "pip install 'numpy<2' 'opencv-python<4.12' (for torch before 2.3)",
        ("torch",),
    ),
    Check("torchvision", partial(_version, "torchvision", "ops"), _MATCHING_TORCH, ("torch",)),
    Check(
        "opencv",
        partial(_version, "cv2"),
        "pip install --force-reinstall --no-deps opencv-python-headless (it needs no libGL)",
    ),
    Check(
        "mmengine",
        partial(_version, "mmengine", "runner"),
        "pip install mmengine==0.10.7",
        ("torch", "opencv"),
    ),
    Check(
        "mmcv",
        _mmcv,
        "pip uninstall -y mmcv mmcv-lite && pip install mmcv-lite==2.1.0 "
        "(or mmcv 2.1.0 built for this torch)",
        ("mmengine", "torchvision"),
    ),
    *(
        Check(
            module,
            partial(_version, module, "models", "datasets", "evaluation"),
            f"pip install {packages}",
            ("mmcv",),
        )
        for module, packages in dict(
            mmdet="mmdet==3.3.0",
            mmseg="mmsegmentation==1.2.2 ftfy regex",
            mmpretrain="mmpretrain==1.2.0",
        ).items()
    ),
    Check("huggingface_hub", partial(_version, "huggingface_hub"), "pip install huggingface_hub"),
    Check("safetensors", partial(_version, "safetensors"), "pip install safetensors"),
    Check("configs", _configs, "reinstall mmadashift and mmdet", ("mmdet",)),
    Check("AdaShiftResNet", _training_step, _MATCHING_TORCH, ("mmpretrain",)),
    Check(
        "kernels",
        _kernels,
        "upgrade numba (CPU) or torch (CUDA). Until then activations run as plain PyTorch",
        ("mmengine",),
    ),
]
