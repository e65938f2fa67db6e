"""What a checkpoint's entries at one site say about the activation it was trained with."""

from collections.abc import Mapping
from functools import partial

from torch import Tensor, nn

from ...errors import InputError
from ..adashift import MATCHED_KEYS, NO_CEILING, AdaShift
from ..gates import GATES
from ..record import RECORD_KEY, Record
from .curves import Curve, curve_named

Entries = Mapping[str, Tensor]
# By signature: the gates of the layers that have a sharpness and nothing else.
_UNSHIFTED = {f"AdaShift({gate.__name__}, CG1)": gate for gate in GATES.values()} | dict(
    SiLU=GATES["sigmoid"]
)


def learned(entries: Entries) -> dict[str, Tensor]:
    """Those that training changes, and another activation would lose."""
    return {key: value for key, value in entries.items() if key not in (*MATCHED_KEYS, RECORD_KEY)}


def is_waiting(entries: Entries) -> bool:
    """Whether they were saved after a start from other weights, and before the first call."""
    return "sharpness" in entries and not entries["sharpness"].any()


def recorded_curve(signature: str, entries: Entries) -> Curve | None:
    """The function of a layer without parameters, if we know it."""
    if signature not in _UNSHIFTED or "sharpness" not in entries:
        return curve_named(signature)
    leak, ceiling = entries["bounds"].tolist() if "bounds" in entries else (0, NO_CEILING)
    has_ramp, sharpness = bool(entries.get("ramp", 0) > 0.5), entries["sharpness"].item()
    gate = nn.Hardsigmoid() if has_ramp else _UNSHIFTED[signature]()
    function = partial(_gated, gate, sharpness, leak, ceiling)
    name = signature if sharpness == 1 and not has_ramp else f"a matched {signature}"
    return Curve(name, function, True, False, True, leak, ceiling, has_ramp)


def _gated(gate: nn.Module, sharpness: float, leak: float, ceiling: float, x: Tensor) -> Tensor:
    return (x * (leak + (1 - leak) * gate(sharpness * x))).clamp(max=ceiling)


def require_sharpness(layer: nn.Module, entries: Entries, record: Record | None, name: str) -> None:
    """For a layer's own weights. Left at 1, a matched layer would give nonsense."""
    is_needed = (
        isinstance(layer, AdaShift) and learned(entries) and record and record.promises_sharpness
    )
    if is_needed and "sharpness" not in entries:
        raise InputError(f"It has lost {name}.sharpness. Save the whole state dict, buffers too.")
