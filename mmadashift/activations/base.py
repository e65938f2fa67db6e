"""What all our layers share: the call, the check of shapes and the precision."""

import copy
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Proxy

from ..errors import InputError
from ..ops.branches import Branch, add_branches
from ..ops.fused.deferred import Deferred
from ..ops.fused.dispatch import try_fused
from ..ops.fused.site import Pointwise
from ..ops.precision import widen, without_autocast
from ..version import release_of
from .record import take_record


class Activation(nn.Module):
    """A layer for maps of shape (N, C, H, W). A subclass defines `formula`.

    Args:
        channels: C.
        inplace: Has no effect. mmcv's ConvModule passes it to every activation.
    """

    # What the layer needs from its site, beyond the map.
    needs_shortcut = False
    needs_conv = False
    # In a residual block, activate each branch before the sum instead of the sum.
    precedes_sum = False
    has_kernel = False

    def __init__(self, channels: int, inplace: bool = False) -> None:
        super().__init__()
        if channels < 1:
            raise InputError(
                f"{type(self).__name__} needs at least one channel, got channels={channels}"
            )
        self.channels = channels

    @property
    def signature(self) -> str:
        """Names the function that the layer computes. Checkpoints record it."""
        return type(self).__name__

    def undecayed_parameters(self) -> Iterator[nn.Parameter]:
        """The parameters that take no weight decay under any recipe."""
        return self.parameters()

    def formula(self, x: Tensor) -> Tensor:
        """The activation of a map in at least single precision."""
        raise NotImplementedError

    def pointwise(self, branches: Sequence[Branch]) -> Pointwise | None:
        """The same function for the kernels, in a layer that `has_kernel`. None if not just now."""
        raise NotImplementedError

    def forward(self, x: Tensor | Branch, shortcut: Tensor | Branch | None = None) -> Tensor:
        """Activate x, or x + shortcut."""
        if isinstance(x, Proxy):
            return traced_call(self, x, *([] if shortcut is None else [shortcut]))
        if type(x) is Deferred and shortcut is None:
            x, shortcut, *_ = *x.pending(), None
        if self.needs_shortcut and shortcut is None:
            raise InputError(
                f"{type(self).__name__} merges two branches: call it as layer(main, shortcut)."
            )
        main = self._branch(x)
        other = None if shortcut is None else self._branch(shortcut)
        if self.needs_conv:
            self._source_of(main)
        branches = [main] if other is None else [main, other]
        if self.has_kernel and (fused := try_fused(branches, self.pointwise)) is not None:
            return fused
        return self.activate(main, other)

    def activate(self, main: Branch, shortcut: Branch | None) -> Tensor:
        """Compute the layer in plain PyTorch."""
        x = add_branches(main, shortcut)
        with without_autocast(x):
            return self.formula(widen(x)).to(x.dtype)

    def extra_repr(self) -> str:
        return f"channels={self.channels}"

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        take_record(self, state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _branch(self, given: Tensor | Branch) -> Branch:
        branch = given if isinstance(given, Branch) else Branch(given)
        if len(shape := branch.features.shape) != 4 or shape[1] != self.channels:
            raise InputError(
                f"{type(self).__name__} expects a map of shape (N, {self.channels}, H, W), "
                f"got {tuple(branch.features.shape)}"
            )
        return branch

    def _source_of(self, branch: Branch) -> tuple[nn.Conv2d, Tensor]:
        if branch.conv is None or branch.conv_input is None:
            raise InputError(
                f"{type(self).__name__} reads the convolution before it. Use it in one of our "
                "backbones, or give it mmadashift.ops.branches.convolve(conv, norm, x)."
            )
        return branch.conv, branch.conv_input


class Foreign(Activation):
    """Any elementwise module, as a layer that takes branches."""

    def __init__(self, channels: int, module: nn.Module) -> None:
        super().__init__(channels)
        self.module = module

    @property
    def signature(self) -> str:
        return type(self.module).__name__

    def activate(self, main: Branch, shortcut: Branch | None) -> Tensor:
        return self.module(add_branches(main, shortcut))


def run_site(layer: nn.Module, main: Branch, shortcut: Branch | None = None) -> Tensor:
    """Apply any activation, ours or not, to the sum of the branches."""
    if not isinstance(layer, Activation):
        return layer(add_branches(main, shortcut))
    if not isinstance(main.features, Proxy):
        return layer(main, shortcut)
    # The graph gets a node for each norm and sum, as that of the stock model has.
    if not (layer.needs_conv or layer.needs_shortcut):
        return layer(add_branches(main, shortcut))
    create = partial(main.features.tracer.create_proxy, "call_function", Branch, kwargs={})
    branches = [main] if shortcut is None else [main, shortcut]
    return layer(*(create((b.evaluate(), None, None, b.conv, b.conv_input)) for b in branches))


def traced_call(module: nn.Module, x: Any, *others: Any) -> Any:
    """Add the module's call to the torch.fx graph of `x` as one node, as for torch's own layers."""
    if not (name := x.tracer.path_of_module(module)):
        # A graph can call only a part of the traced module, so this one gets a twin.
        name = "itself"
        vars(module)[name] = copy.copy(module)
    return x.tracer.create_proxy("call_module", name, (x, *others), {})


if release_of(torch.__version__) < (2, 2):
    # That compiler fails on modules inside a named tuple, so it leaves the sites as they are.
    run_site = torch._disable_dynamo(run_site)


def filled(size: int, value: float) -> nn.Parameter:
    """Make a parameter of one value. It is flat, so that `flat_decay_mult` reaches it."""
    return nn.Parameter(torch.full((size,), float(value)))
