"""Writes a trained model as ONNX, and compares the file with PyTorch in ONNX Runtime."""

import inspect
import io
import json
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...errors import InputError
from ...files import writing
from ..prediction import prediction_steps
from ..trained_model import TrainedModel, input_normalisation
from .graph import Graph
from .preprocessing import resize_rule

OPSET = 17
TOLERANCE = 1e-4
# Rounding can tip an overlap over the threshold.
_LEAST_AGREEMENT = 0.95


class Exported(NamedTuple):
    # Of the raw outputs, at each input shape.
    errors: dict[tuple[int, ...], float]
    outputs: list[str]
    resize: dict[str, Any]


@torch.no_grad()
def export_onnx(trained: TrainedModel, size: tuple[int, int], target: Path, raw: bool) -> Exported:
    """A file that fails the check is not written."""
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise InputError("Export needs two more packages: pip install onnx onnxruntime")
    import onnx
    from onnx.utils import Extractor

    graph = Graph(trained, size, raw=raw).eval()
    multiple = 1 if graph.decoder else graph.multiple
    draws = torch.Generator().manual_seed(0)
    trials = [
        torch.randn(
            batch, graph.channels, *(-(-n // multiple) * multiple for n in sides), generator=draws
        )
        for batch, *sides in _trial_shapes(*size)
    ]
    expected = [graph.raw_outputs(images) for images in trials]
    raw_names = list(expected[0])
    answers = list(graph.decoder.output_names) if graph.decoder else []
    whole = onnx.load_from_string(_trace(graph, trials[0], expected[0], answers))
    session, cases = _session(whole), list(zip(trials, expected, strict=True))
    errors = {tuple(x.shape): _checked_error(session, x, outputs) for x, outputs in cases}
    if graph.decoder:
        decoder = _session(Extractor(whole).extract_model(["images", *raw_names], answers))
        for images, outputs in cases:
            _check_decoder(decoder, graph, images, outputs, draws)
        del whole.graph.output[len(answers) :]
        _state_box_width(whole.graph.output)

    rule = resize_rule(trained, pads_itself=bool(graph.decoder))
    classes = list(map(str, trained.dataset_meta.get("classes") or []))
    facts = input_normalisation(trained.model)._asdict()
    facts |= dict(classes=classes, resize=rule, size_divisor=multiple)
    facts["pixel_range"] = prediction_steps(trained)[0].get("pixel_range") or (0, 2**16 - 1)
    onnx.helper.set_model_props(whole, {k: json.dumps(v, default=str) for k, v in facts.items()})
    with writing(target) as partial:
        partial.write_bytes(whole.SerializeToString())
    return Exported(errors, answers or raw_names, rule)


def _trial_shapes(height: int, width: int) -> list[tuple[int, int, int]]:
    """The first is traced."""
    return [
        (2, height, width),
        (1, height * 5 // 4 | 1, width * 3 // 4 | 1),
        (3, height * 3 // 4 | 1, width * 9 // 8 | 1),
    ]


def _trace(graph: Graph, images: Tensor, outputs: dict[str, Tensor], answers: list[str]) -> bytes:
    axes = {"images": {0: "batch", 2: "height", 3: "width"}}
    axes |= {name: {0: "batch", 1: "detections"} for name in answers}
    for name, output in outputs.items():
        sides = {2: f"{name}_height", 3: f"{name}_width"} if output.ndim == 4 else {}
        axes[name] = {0: "batch", **sides}
    # The tracing exporter is the one that every supported torch has.
    has_choice = "dynamo" in inspect.signature(torch.onnx.export).parameters
    options: dict[str, Any] = dict(dynamo=False) if has_choice else {}
    file: Any = io.BytesIO()
    with warnings.catch_warnings():
        # They warn of sizes that became constants, and the check at other sizes decides that.
        warnings.simplefilter("ignore")
        try:
            torch.onnx.export(
                graph,
                (images,),
                file,
                input_names=["images"],
                output_names=[*answers, *outputs],
                dynamic_axes=axes,
                opset_version=OPSET,
                **options,
            )
        except RuntimeError as error:
            raise InputError(
                f"Torch cannot export this model for any size: {str(error).splitlines()[0][:300]}"
            ) from error
    return file.getvalue()


def _state_box_width(outputs: Any) -> None:
    """Torch cannot tell that a box has four numbers."""
    for output in outputs:
        for axis in output.type.tensor_type.shape.dim[2:]:
            axis.dim_value = 4


def _session(model: Any) -> Any:
    import onnxruntime

    try:
        return onnxruntime.InferenceSession(
            model.SerializeToString(), providers=["CPUExecutionProvider"]
        )
    except Exception as error:  # ONNX Runtime's errors share no base.
        raise InputError(f"ONNX Runtime cannot load the export: {error}") from error


def _run(session: Any, inputs: dict[str, Tensor]) -> list[Tensor]:
    try:
        return list(
            map(torch.from_numpy, session.run(None, {k: v.numpy() for k, v in inputs.items()}))
        )
    except Exception as error:
        raise _failure(inputs["images"], str(error).splitlines()[0]) from error


def _checked_error(session: Any, images: Tensor, outputs: dict[str, Tensor]) -> float:
    """The largest difference, relative to the output's largest value where that exceeds 1."""
    expected = list(outputs.values())
    found = _run(session, dict(images=images))[-len(expected) :]
    if [y.shape for y in found] != [y.shape for y in expected]:
        raise _failure(images, "its outputs have other shapes than PyTorch's.")
    pairs = zip(found, expected, strict=True)
    worst = torch.stack([(y - z).abs().max() / z.abs().max().clamp(min=1) for y, z in pairs]).max()
    if not worst <= TOLERANCE:
        raise _failure(images, f"it differs from PyTorch by {worst:.1e}.")
    return worst.item()


def _check_decoder(
    session: Any, graph: Graph, images: Tensor, real: dict[str, Tensor], draws: torch.Generator
) -> None:
    """On made-up outputs, since a trained network finds nothing in noise."""
    assert graph.decoder
    raw = graph.decoder.trial_outputs(list(real.values()), draws)
    found = _run(session, dict(zip(real, raw, strict=True), images=images))
    share = graph.decoder.agreement(raw, graph.box_limits(images), found)
    if share < _LEAST_AGREEMENT:
        raise _failure(images, f"only {share:.0%} of its answers are PyTorch's. Try --raw.")


def _failure(images: Tensor, cause: str) -> InputError:
    return InputError(
        f"The export fails for an input of shape {tuple(images.shape)}, and was not written: "
        + cause
    )
