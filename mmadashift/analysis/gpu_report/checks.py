"""The parts of the report that are no command of ours. Each runs in a process of its own."""

import copy
import itertools
import sys
import tempfile
from collections.abc import Sequence
from typing import Any
from unittest.mock import patch

import torch
from mmengine.device import get_device
from torch import Tensor, distributed, nn

from ...activations.fractional import FractionalReLU, FractionalSwish
from ...activations.variants import AdaShiftB, AdaShiftMA
from ...engine.stepping.card import Card
from ...ops.branches import Branch
from ...ops.fused import site

_TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 2e-2}


class _Site(nn.Module):
    def __init__(self, layer: nn.Module, norm: type[nn.Module], channels: int) -> None:
        super().__init__()
        self.layer = layer
        self.norm: Any = norm(channels)

    def forward(self, x: Tensor, shortcut: Tensor) -> Tensor:
        return self.layer(Branch(x, self.norm), Branch(shortcut))


def kernels(name: str) -> None:
    """In both layouts and two precisions, against the plain path in float64."""
    kind: Any = dict(b=AdaShiftB, ma=AdaShiftMA, relu=FractionalReLU, swish=FractionalSwish)[name]
    cases = itertools.product([torch.channels_last, torch.contiguous_format], _TOLERANCES)
    # B is the default, and gets every pair.
    for layout, dtype in list(cases)[:: 1 if name == "b" else 3]:
        layer = kind(96, initial_gain=0.7) if name in ("b", "ma") else kind(96)
        _compare(f"{name}, {layout}, {dtype}", _Site(layer, nn.BatchNorm2d, 96), layout, dtype)


def shared_norm() -> None:
    """SyncBN's collectives, which a run on one rank would skip."""
    backend = "nccl" if get_device() == "cuda" else "gloo"
    with tempfile.TemporaryDirectory() as folder:
        distributed.init_process_group(backend, f"file://{folder}/group", rank=0, world_size=1)
        with patch.object(site, "spans_ranks", lambda norm: isinstance(norm, nn.SyncBatchNorm)):
            module = _Site(AdaShiftB(96, initial_gain=0.7), nn.SyncBatchNorm, 96)
            _compare(f"SyncBN over {backend}", module, torch.channels_last, torch.float32)
        distributed.barrier()
        distributed.destroy_process_group()


def cuda_graph() -> None:
    """A capture fails if anything in the site waits for the card."""
    module = _Site(AdaShiftB(96, initial_gain=0.7), nn.BatchNorm2d, 96).cuda()
    maps = [torch.randn(4, 96, 28, 28, device="cuda") for _ in range(3)]
    expected = _results(copy.deepcopy(module), maps)
    inputs = tuple(x.clone().requires_grad_() for x in maps[:2])
    graphed: Any = torch.cuda.make_graphed_callables(module, inputs)
    (actual,) = torch.autograd.grad(graphed(*inputs), inputs[0], maps[2])
    torch.testing.assert_close(actual, expected[1], rtol=0, atol=0)
    print("A captured step gives the same bits.")


def failing_captures() -> None:
    """After one that torch refuses and one that CUDA breaks off, the card must still work."""
    x = torch.ones(1024, device="cuda")
    for spoil in (lambda: x.sum().item(), lambda: torch.cuda.current_stream().query()):
        card = Card(x.device)
        try:
            card.capture(spoil)
            sys.exit("A capture that should have failed did not.")
        except RuntimeError as error:
            print(f"Refused: {str(error).splitlines()[0]}")
        card.leave_pool()
        torch.cuda.manual_seed(0)
        expected = torch.rand_like(x)
        replay, drawn, _ = card.capture(lambda: torch.rand_like(x))
        torch.cuda.manual_seed(0)
        replay()
        torch.testing.assert_close(drawn, expected, rtol=0, atol=0)
    print("The next capture draws the same random numbers as an eager call.")


def _compare(title: str, module: _Site, layout: torch.memory_format, dtype: torch.dtype) -> None:
    torch.manual_seed(0)
    maps = [torch.randn(6, 96, 28, 30).to(dtype, memory_format=layout) for _ in range(3)]
    reference = _Site(copy.deepcopy(module.layer), nn.BatchNorm2d, 96).double()
    expected = _results(reference, [x.double() for x in maps])
    module, maps = module.to(get_device()), [x.to(get_device()) for x in maps]
    first, second = (_results(copy.deepcopy(module), maps) for _ in range(2))
    if "FusedSite" not in getattr(first[0].grad_fn, "name", str)():
        sys.exit(f"{title}: the kernels did not run.")
    pairs = zip(first, expected, strict=True)
    error = torch.stack([(a.cpu() - b).abs().max() / b.abs().max() for a, b in pairs]).max().item()
    repeats = all(map(torch.equal, first, second))
    print(f"{title}: largest relative error {error:.1e}; repeats bit for bit: {repeats}")
    if not (error < _TOLERANCES[dtype] and repeats):
        sys.exit(f"{title} is wrong.")


def _results(module: _Site, maps: Sequence[Tensor]) -> list[Tensor]:
    inputs = [x.detach().requires_grad_() for x in maps[:2]]
    y = module(*inputs)
    gradients = torch.autograd.grad(y, [*inputs, *module.norm.parameters()], maps[2])
    return [y, *gradients, module.norm.running_var]


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
