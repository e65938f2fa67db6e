"""Writes a trained model as ONNX, and compares the file with PyTorch in ONNX Runtime."""

import inspect
import json
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..files import writing
from ..tasks.base import Task
from .trained_model import TrainedModel, input_normalisation

OPSET = 17
TOLERANCE = 1e-4


class _RawOutputs(nn.Module):
    """From normalised images to named outputs, with no step that depends on their values."""

    def __init__(self, model: Any, task: Task) -> None:
        super().__init__()
        task.require_exportable(model)
        self.model, self.task = model, task

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.named(images).values())

    def named(self, images: Tensor) -> dict[str, Tensor]:
        return self.task.raw_outputs(self.model, images)


@torch.no_grad()
def export_onnx(
    trained: TrainedModel, size: tuple[int, int], target: Path
) -> dict[tuple[int, ...], float]:
    """Returns the error at each input shape. A file that fails the check is not written."""
    try:
        import onnx
        import onnxruntime
    except ImportError as error:
        raise InputError("Export needs two more packages: pip install onnx onnxruntime") from error

    module = _RawOutputs(trained.model, trained.task).eval()
    channels = next(m for m in module.modules() if isinstance(m, nn.Conv2d)).in_channels
    draws, (height, width) = torch.Generator().manual_seed(0), size
    traced, *others = (
        torch.randn(batch, channels, *sides, generator=draws)
        for batch, *sides in [
            (2, height, width),
            (1, height * 5 // 4 | 1, width * 3 // 4 | 1),
            (3, height * 3 // 4 | 1, width * 9 // 8 | 1),
        ]
    )
    with writing(target) as partial:
        _trace(module, traced, partial)
        graph = onnx.load(partial)
        onnx.helper.set_model_props(graph, _metadata(trained))
        onnx.save(graph, partial)
        try:
            session = onnxruntime.InferenceSession(str(partial), providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no base.
            raise InputError(f"ONNX Runtime cannot load the export: {error}") from error
        return {tuple(x.shape): _checked_error(session, module, x) for x in (traced, *others)}


def _trace(module: _RawOutputs, images: Tensor, path: Path) -> None:
    outputs = module.named(images)
    axes = {"images": {0: "batch", 2: "height", 3: "width"}}
    for name, output in outputs.items():
        sides = {2: f"{name}_height", 3: f"{name}_width"} if output.ndim == 4 else {}
        axes[name] = {0: "batch", **sides}
    # The tracing exporter is the one that every supported torch has.
    has_choice = "dynamo" in inspect.signature(torch.onnx.export).parameters
    options: dict[str, Any] = dict(dynamo=False) if has_choice else {}
    with warnings.catch_warnings():
        # They warn of sizes that became constants, and the check at other sizes decides that.
        warnings.simplefilter("ignore")
        try:
            torch.onnx.export(
                module,
                (images,),
                str(path),
                input_names=["images"],
                output_names=list(outputs),
                dynamic_axes=axes,
                opset_version=OPSET,
                **options,
            )
        except torch.onnx.errors.OnnxExporterError as error:
            raise InputError(
                f"Torch cannot export this model for any size: {str(error).splitlines()[0][:300]}"
            ) from error


def _checked_error(session: Any, module: _RawOutputs, images: Tensor) -> float:
    """The largest difference, relative to the output's largest value where that exceeds 1."""
    failed = f"The export fails for an input of shape {tuple(images.shape)}, and was not written"
    expected = module(images)
    try:
        found = [torch.from_numpy(y) for y in session.run(None, dict(images=images.numpy()))]
    except Exception as error:
        raise InputError(f"{failed}: {str(error).splitlines()[0]}") from error
    if [y.shape for y in found] != [y.shape for y in expected]:
        raise InputError(f"{failed}: its outputs have other shapes than PyTorch's.")
    pairs = zip(found, expected, strict=True)
    worst = torch.stack([(y - z).abs().max() / z.abs().max().clamp(min=1) for y, z in pairs]).max()
    if not worst <= TOLERANCE:
        raise InputError(f"{failed}: it differs from PyTorch by {worst:.1e}.")
    return worst.item()


def _metadata(trained: TrainedModel) -> dict[str, str]:
    """What a user of the file needs: how to prepare an image, and what the labels mean."""
    classes = list(trained.dataset_meta.get("classes") or [])
    facts = dict(input_normalisation(trained.model)._asdict(), classes=classes)
    return {name: json.dumps(value) for name, value in facts.items()}
