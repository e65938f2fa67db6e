"""Chooses between the fused kernels and plain PyTorch, and says so once."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import InputError
from .. import torch_private
from ..attention import attend_standardised
from ..branches import Branch, spans_ranks
from ..torch_private import MISSING, TELLS_EXPORTS, is_compiling
from .plan import BACKENDS, GATE, GLOBAL, Backend
from .self_check import ATTENTION, Variant, check
from .site import Pointwise, inputs_of, memory_format_of, run_fused

SWITCH = "MMADASHIFT_FUSED"
_TYPES = (Tensor, nn.Parameter)
_DTYPES = (torch.float32, torch.float16, torch.bfloat16)

# An export must not have our operators.
_HAS_OPERATORS = TELLS_EXPORTS and not MISSING
if _HAS_OPERATORS:
    from .operators import run_as_operator

_failed_devices: set[str] = set()
_imposed: list[Backend | None] = []

logger = logging.getLogger("mmadashift")


def is_recording() -> bool:
    """Whether torch is compiling, exporting or tracing the code that asks."""
    return is_compiling() or torch.jit.is_tracing()


def may_fuse(x: Tensor, other: Tensor | None = None) -> bool:
    """Whether the kernels can take these maps. They would bypass whatever records operators."""
    if type(x) not in _TYPES or x.dtype not in _DTYPES or is_recording():
        return False
    if other is not None and not (
        type(other) in _TYPES
        and other.dtype in _DTYPES
        and other.shape == x.shape
        and other.device == x.device
    ):
        return False
    if (_imposed and _imposed[-1] is None) or not _is_switched_on():
        return False
    is_watched = torch_private.dispatch_modes() and not _imposed
    return (x.is_cuda or x.is_cpu) and not (is_watched or torch_private.is_transformed())


def try_fused(
    branches: Sequence[Branch], describe: Callable[[Sequence[Branch]], Pointwise | None]
) -> Tensor | None:
    """Activate the sum of the branches, or return None if the kernels cannot."""
    if is_compiling():
        return _try_operator(branches, describe)
    x = branches[0].features
    if not may_fuse(x, branches[1].features if len(branches) == 2 else None):
        return None
    # A rank without samples must still join the others' collective.
    if not x.numel() and not (x.shape[2:].numel() and any(spans_ranks(b.norm) for b in branches)):
        return None
    if (pointwise := describe(branches)) is None:
        return None
    layout = memory_format_of(x)
    backend = _working_backend(
        x.device, pointwise.curve, pointwise.source, pointwise.grid, x.dtype, layout
    )
    return None if backend is None else run_fused(backend, branches, pointwise)


def _try_operator(
    branches: Sequence[Branch], describe: Callable[[Sequence[Branch]], Any]
) -> Tensor | None:
    """Run B as an operator in compiled code. In NCHW the compiler may change a map's layout."""
    x, last = branches[0].features, branches[-1].features
    if (
        not _HAS_OPERATORS
        or torch_private.is_compiling_for_export()
        or os.environ.get(SWITCH) == "0"
    ):
        return None
    is_ordinary = x.dtype in _DTYPES and last.dtype in _DTYPES and x.shape == last.shape
    if not (is_ordinary and x.numel()) or memory_format_of(x) is not torch.channels_last:
        return None
    if any(spans_ranks(each.norm) for each in branches) or not _works(str(x.device), x.dtype):
        return None
    pointwise = describe(branches)
    if pointwise is None or pointwise.source != GLOBAL:
        return None
    return run_as_operator(inputs_of(branches, pointwise), pointwise)


def _works(device: str, dtype: torch.dtype) -> bool:
    variant = (torch.device(device), GATE, GLOBAL, 1, dtype, torch.channels_last)
    return variant[0].type in BACKENDS and _working_backend(*variant) is not None


# What torch.compiler.assume_constant_result sets. Calling that would import the compiler.
vars(_works)["_dynamo_marked_constant"] = True


def attend_anywhere(tokens: Tensor, affine: Tensor, heads: int) -> Tensor:
    """`attend_standardised`, on the device's kernels if it has working ones."""
    if may_fuse(tokens) and tokens.dtype == torch.float32 and affine.device == tokens.device:
        backend = _working_backend(tokens.device, ATTENTION) if tokens.numel() else None
        if backend is not None:
            return backend.attend(tokens.contiguous(), affine.contiguous(), heads)
    return attend_standardised(tokens, affine, heads)


def has_failed(device: torch.device) -> bool:
    return device.type in _failed_devices


def checked_backend(variant: Variant) -> Backend:
    """Import a device's kernels and compare them with the plain path. Raises if either fails."""
    backend: Any = import_module(BACKENDS[variant.device.type])
    check(backend, variant)
    return backend


@contextmanager
def fused_kernels(enabled: bool) -> Iterator[None]:
    """Set the switch for a while."""
    before = os.environ.get(SWITCH, "1")
    os.environ[SWITCH] = str(int(enabled))
    try:
        yield
    finally:
        os.environ[SWITCH] = before


@contextmanager
def running_on(backend: Backend | None) -> Iterator[None]:
    """Give every site this backend, unchecked and even under a dispatch mode. None is plain."""
    _imposed.append(backend)
    try:
        yield
    finally:
        _imposed.pop()


def _is_switched_on() -> bool:
    setting = os.environ.get(SWITCH) or "1"
    if setting not in ("0", "1"):
        raise InputError(f"{SWITCH} must be 0 or 1, got {setting!r}")
    if setting == "0":
        _say_once(f"Kernels: plain PyTorch, since {SWITCH}=0.")
    elif MISSING:
        _say_once(f"Kernels: plain PyTorch, since this torch lacks {MISSING[0]}.", logging.WARNING)
    return setting == "1" and not MISSING


def _working_backend(*variant: Any) -> Backend | None:
    if _imposed:
        return _imposed[-1]
    return None if _failed_devices and has_failed(variant[0]) else _first_use(*variant)


@cache
def _first_use(*fields: Any) -> Backend | None:
    variant = Variant(*fields)
    device = variant.device.type
    try:
        backend = checked_backend(variant)
    except Exception as error:  # A missing package, a compiler or a driver can raise anything.
        _failed_devices.add(device)
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        logger.warning(f"Kernels: plain PyTorch, since the {device} kernels failed ({cause}).")
        return None
    _say_once(f"Kernels: fused, for the {device} ({backend.NAME}).")
    return backend


def say_if_unused() -> None:
    """Log that no kernel has run, if none has. Call it once a step has been taken."""
    if not _say_once.cache_info().currsize and not _failed_devices:
        logger.info("Kernels: plain PyTorch, since no layer here has fused ones.")


@cache
def _say_once(message: str, level: int = logging.INFO) -> None:
    logger.log(level, message)
