"""SyncBN on two gloo ranks with unequal batches, against the unsplit batch in float64."""

import copy
import itertools
from pathlib import Path

import pytest
import torch
from torch import distributed, nn

from .conftest import IS_INTERPRETED
from .sites import Site, results

SITES = [
    ("b", "training", "none", True),
    ("b", "training", "training"),
    ("b", "frozen", "training"),
    ("ma", "training", "training"),
    ("relu", "training"),
]
# The first rank's share of four images.
SHARES = (1, 0)
LAYOUTS = (torch.channels_last, torch.contiguous_format)


def cases():
    for (layer, *options), share in itertools.product(SITES, SHARES):
        torch.manual_seed(0)
        site = Site(layer, 5, *options)
        if site.drop_path:
            site.drop_path.forward = lambda x: 2 * x
        # Each image has a mean of its own, so that no rank's statistics are the whole batch's.
        means = 20 + torch.arange(4.0).view(4, 1, 1, 1)
        maps = [torch.randn(4, 5, 9, 8) + means for _ in site.norms]
        maps = [x.to(memory_format=LAYOUTS[share]) for x in (*maps, torch.randn(4, 5, 9, 8))]
        yield site, maps, share


def on_rank(rank, folder):
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
    calls, all_reduce, outcomes = [], distributed.all_reduce, []
    distributed.all_reduce = lambda *given, **named: calls.append(1) or all_reduce(*given, **named)
    for site, maps, share in cases():
        *inputs, upstream = (x[share:] if rank else x[:share] for x in maps)
        calls.clear()
        outcome, y = results(nn.SyncBatchNorm.convert_sync_batchnorm(site), inputs, upstream)
        outcomes.append((outcome, y.grad_fn.name(), len(calls)))
    torch.save(outcomes, f"{folder}/{rank}.pth")
    distributed.barrier()
    distributed.destroy_process_group()


@pytest.mark.slow
def test_two_ranks_equal_one_batch_with_one_collective_each_way(monkeypatch):
    if not IS_INTERPRETED:
        pytest.importorskip("numba")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(on_rank, (str(Path.cwd()),), nprocs=2)
    ranks = [torch.load(f"{rank}.pth") for rank in (0, 1)]
    for (site, maps, _), *found in zip(cases(), *ranks, strict=True):
        *inputs, upstream = (x.double() for x in maps)
        expected, _ = results(copy.deepcopy(site).double(), inputs, upstream)
        # One for the call without gradients, and one each way for the other.
        assert [each[1:] for each in found] == [("FusedSiteBackward", 3)] * 2
        for name, value in expected.items():
            parts = [each[0][name] for each in found]
            if name in dict(site.named_parameters()):
                parts = [sum(parts)]
            elif value.ndim == 4:
                parts = [torch.cat(parts)]
            for part in parts:
                assert (part - value).abs().max() < 2e-4 * value.abs().max().clamp(min=1), name
