"""What the formulas need in order to become an ONNX graph that takes any size."""

import torch
from torch import Tensor


def is_exporting() -> bool:
    return torch.jit.is_tracing() and torch.onnx.is_in_onnx_export()


def stored(values: Tensor) -> Tensor:
    """For a function of the parameters alone: an export keeps its values, not its operators."""
    return (
        torch.from_numpy(values.detach().cpu().numpy()).to(values.device)
        if is_exporting()
        else values
    )


def split_axis(x: Tensor, axis: int, parts: int) -> Tensor:
    """`unflatten` into `parts` and the rest. Torch's own export of it fixes the other sizes."""
    sizes = list(x.shape)
    return x.reshape(*sizes[:axis], parts, int(sizes[axis]) // parts, *sizes[axis + 1 :])


is_compiling = getattr(torch.compiler, "is_compiling", torch._utils.is_compiling)
