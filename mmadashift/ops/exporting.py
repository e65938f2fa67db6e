"""What the formulas need in order to become an ONNX graph that takes any size."""

import torch
from torch import Tensor


def is_exporting() -> bool:
    return torch.jit.is_tracing() and torch.onnx.is_in_onnx_export()


def stored(values: Tensor) -> Tensor:
    """Make a function of the parameters a constant in an export, in the place of its operators."""
    return (
        torch.from_numpy(values.detach().cpu().numpy()).to(values.device)
        if is_exporting()
        else values
    )


def split_axis(x: Tensor, axis: int, parts: int) -> Tensor:
    """`unflatten` into `parts` and the rest. Torch's own export of it fixes the other sizes."""
    sizes = list(x.shape)
    return x.reshape(*sizes[:axis], parts, int(sizes[axis]) // parts, *sizes[axis + 1 :])
