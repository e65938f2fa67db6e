"""Compares one variant of the kernels with the plain path, on a small site."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..attention import NORM_EPS, attend_standardised
from ..branches import Branch, add_branches
from ..curve_tables import curve_basis
from ..fractional import fractional_curve, fractional_relu
from ..patches import pool_patches, spread_patches
from . import fractional
from .plan import GATE, GLOBAL, MODULE, POWER, Backend, SimpleShift
from .site import Pointwise, run_fused

# In place of a curve: the attention among tokens.
ATTENTION = -1
_SHAPE = (2, 32, 8, 9)


class Variant(NamedTuple):
    device: torch.device
    curve: int = GATE
    source: int = GLOBAL
    grid: int = 1
    dtype: torch.dtype = torch.float32
    memory_format: torch.memory_format = torch.contiguous_format


def check(backend: Backend, variant: Variant) -> None:
    """Raise unless outputs, gradients and running statistics agree. Uses no global random state."""
    # A new thread has none of the caller's modes: no_grad, autocast, checkpointing's hooks.
    with ThreadPoolExecutor(1) as thread:
        # Twice, since a plan launches its kernels in a quicker way after their first run.
        _, fused, plain = (
            thread.submit(_results, b, variant).result() for b in (backend, backend, None)
        )
    tolerance = max(1e-3, 4 * torch.finfo(variant.dtype).eps)
    for name, expected in plain.items():
        error = (fused[name] - expected).abs().max() / expected.abs().max()
        if not error <= tolerance:
            raise ArithmeticError(f"{name} differs from the plain path by {error:.2g}")


def _results(backend: Backend | None, variant: Variant) -> dict[str, Tensor]:
    generator = torch.Generator().manual_seed(0)

    def random(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator, dtype=torch.float32).to(variant.device)

    if variant.curve == ATTENTION:
        tokens, affine = random(2, 9, 48).requires_grad_(), random(4, 48).requires_grad_()
        mixed = (backend.attend if backend else attend_standardised)(tokens, affine, 2)
        gradients = torch.autograd.grad(mixed, (tokens, affine), random(2, 9, 48))
        return dict(
            zip(
                ("attention", "its gradient", "its weights' gradient"),
                (mixed, *gradients),
                strict=True,
            )
        )

    maps = [
        (4 * random(*_SHAPE) - 2).to(variant.dtype, memory_format=variant.memory_format)
        for _ in range(3)
    ]
    main, shortcut, upstream = maps if backend else [each.float() for each in maps]
    # Fractional ReLU of a high order would magnify rounding errors near 0.
    parameter = (0.01 if variant.curve == POWER else 1) * random(_SHAPE[1])
    leaves = dict(main=main, shortcut=shortcut, parameter=parameter)
    for leaf in leaves.values():
        leaf.requires_grad_()
    norm = nn.BatchNorm2d(_SHAPE[1], device=variant.device, dtype=torch.float32)
    leaves |= dict(norm.named_parameters())
    y = _activate(backend, variant, [Branch(main, norm), Branch(shortcut)], parameter)
    y.backward(upstream)
    results = {f"the gradient of {name}": leaf.grad for name, leaf in leaves.items()}
    results |= {"the output": y.detach(), "the running variance": norm.running_var}
    return {name: value.float() for name, value in results.items() if value is not None}


def _activate(
    backend: Backend | None, variant: Variant, branches: list[Branch], parameter: Tensor
) -> Tensor:
    grid = variant.grid
    if variant.curve == GATE:
        sharpness, bias = parameter.new_full((), 1.5), parameter.detach() - 0.5

        def shift(tokens: Tensor) -> Tensor:
            return functional.layer_norm(tokens, parameter.shape, parameter, bias, NORM_EPS)

        if not backend:
            u = add_branches(*branches)
            return u * torch.sigmoid(
                sharpness * u + spread_patches(shift(pool_patches(u, grid)), u, grid)
            )
        gate = Pointwise(
            GATE, MODULE, [parameter], (sharpness, None, None), module=shift, grid=grid
        )
        if variant.source == GLOBAL:
            simple = SimpleShift(parameter, bias, NORM_EPS)
            gate = Pointwise(GATE, GLOBAL, simple[:2], gate.constants, simple)
        return run_fused(backend, branches, gate)
    if variant.curve == POWER:
        if backend:
            return run_fused(backend, branches, fractional.power(parameter))
        return fractional_relu(add_branches(*branches), parameter)
    basis = curve_basis("swish").to(variant.device)
    if backend:
        return run_fused(backend, branches, fractional.curve(parameter, basis, []))
    return fractional_curve(add_branches(*branches), parameter, basis, degree=1)
