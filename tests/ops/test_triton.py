"""The CUDA kernels without a card: interpreted, and compiled for two generations."""

import collections
import itertools
import os
import re

import pytest
import torch

from mmadashift.analysis.benchmark.dry_run import record_site, without_a_card
from mmadashift.analysis.benchmark.workloads import Setting, site_workload

from ..sampling import slow
from ..tiny import ROOT, run, run_python
from .sites import LAYERS, Site, results

triton = pytest.importorskip("triton", minversion="3.6")


@pytest.mark.slow
def test_interpreted_kernels_equal_the_plain_path():
    arguments = ["-m", "pytest", "-q", "-x", "--slow", "-m", "not gpu", "tests/ops/test_fused.py"]
    arguments.append("tests/ops/test_shared_norms.py")
    environment = dict(os.environ, TRITON_INTERPRET="1", OMP_NUM_THREADS="1")
    result = run_python(*arguments, cwd=ROOT, env=environment)
    assert result.returncode == 0, result.stdout[-3000:]
    assert "skipped" not in result.stdout


def compile_site(site, shape, architecture, layout, dtype=torch.float32):
    """Runs inference, then a training step, with each launch replaced by its compilation."""
    inputs = [torch.zeros(shape).to(dtype, memory_format=layout) for _ in site.norms]
    with without_a_card(architecture) as backend:
        return backend.record(lambda: results(site, inputs, inputs[0])).launches


def count_work(shape, layout, dtype, has_shortcut=True):
    setting = Setting(torch.device("cpu"), dtype, layout)
    with without_a_card() as backend:
        site = site_workload("adashift-b", shape, has_shortcut, setting, stock=False)
        return record_site(backend, site)


@pytest.mark.each_value
@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize(
    ("site", "layout", "dtype"),
    [
        (("b", "training", "none"), torch.contiguous_format, torch.float32),
        (("b", "frozen", "training", True), torch.channels_last, torch.float16),
        (("b", "training", None, False, "bounded"), torch.channels_last, torch.bfloat16),
        (("unshifted", "frozen", None, False, "ramp"), torch.contiguous_format, torch.float32),
        (("ma", "training"), torch.contiguous_format, torch.bfloat16),
        (("n1", "training", "frozen"), torch.channels_last, torch.float32),
        (("x", "none"), torch.channels_last, torch.float32),
        (("relu", "none"), torch.channels_last, torch.float32),
        (("swish", "none"), torch.contiguous_format, torch.float32),
    ],
    ids=str,
)
def test_kernels_compile_without_atomics(architecture, site, layout, dtype):
    kernels = compile_site(Site(site[0], 32, *site[1:]), (2, 32, 9, 9), architecture, layout, dtype)
    assert kernels
    for kernel in (each.compiled for each in kernels):
        assert kernel.asm["cubin"]
        assert f"sm_{architecture}" in kernel.asm["ptx"]
        assert not re.search(r"\s(atom|red)\.", kernel.asm["ptx"])


@pytest.mark.parametrize(
    ("site", "layout", "most"),
    [
        (("b", "training", "none"), torch.channels_last, 1),
        slow(("b", "training", "none"), torch.contiguous_format, 6),
        slow(("ma",), torch.channels_last, 3),
    ],
)
def test_a_new_size_picks_among_a_few_kernels(site, layout, most):
    site, hashes = Site(site[0], 32, *site[1:]), collections.defaultdict(set)
    for height, width in itertools.product([2, 9, 16, 50], [3, 8, 50, 67]):
        for each in compile_site(site, (1 + width % 3, 32, height, width), 90, layout):
            hashes[each.name].add(each.compiled.hash)
    assert max(map(len, hashes.values())) <= most


@pytest.mark.each_value
@pytest.mark.parametrize("has_shortcut", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_a_b_site_makes_few_launches_with_wide_loads(layout, dtype, has_shortcut):
    phases = count_work((2, 64, 12, 14), layout, dtype, has_shortcut)
    counts = {name: (len(each.launches), each.other_operations) for name, each in phases.items()}
    assert counts == dict(training=(8, []), inference=(3, []))
    assert [each.map_load_bits for each in phases["training"].launches if each.map_load_bits] == [
        128
    ] * 4


@pytest.mark.slow
def test_the_loads_of_odd_planes_are_reported_as_narrow():
    launches = count_work((2, 64, 7, 7), torch.contiguous_format, torch.float32)[
        "training"
    ].launches
    assert {each.map_load_bits for each in launches} == {32, None}


@pytest.mark.slow
@pytest.mark.parametrize("layer", LAYERS)
def test_no_site_waits_for_the_card(layer):
    site, x = Site(layer, 32, shortcut="training"), torch.zeros(2, 32, 9, 9, requires_grad=True)
    with without_a_card() as backend:
        operations = backend.record(lambda: site(x, x).backward(x.detach())).other_operations
    assert not {"_local_scalar_dense", "equal", "nonzero", "is_nonzero"} & set(operations)


def test_a_later_launch_gives_the_compiled_kernel_all_its_arguments():
    from mmadashift.ops.fused.cuda.backend import Launch

    calls = []

    class Kernel:
        def __init__(self, name):
            self.name = name

        def __getitem__(self, grid):
            return lambda *given, **_: calls.append((self.name, grid, given)) or Kernel("direct")

    launch = Launch(Kernel("dispatched"), 5, (7, 8), 4)
    launch.launch("a"), launch.launch("b")
    assert calls == [("dispatched", (5, 1, 1), ("a", 7, 8)), ("direct", (5, 1, 1), ("b", 7, 8))]


def test_the_dry_run_prints_the_counts(capsys):
    assert run("benchmark", "--site", 2, 64, 12, 14, "--shortcut", "--dry-run") == 0
    out = capsys.readouterr().out
    assert "training: 8 launches, 0 other" in out
    assert re.search(r"spends \d+ µs", out)
