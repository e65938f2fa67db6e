"""The CUDA kernels without a card: interpreted, and compiled for two generations."""

import os
import re
from types import SimpleNamespace

import pytest
import torch

from mmadashift.ops.fused import dispatch

from ..tiny import ROOT, run_python
from .sites import Site, results

triton = pytest.importorskip("triton", minversion="3.6")


@pytest.mark.slow
def test_interpreted_kernels_equal_the_plain_path():
    arguments = ["-m", "pytest", "-q", "-x", "--slow", "-m", "not gpu", "tests/ops/test_fused.py"]
    environment = dict(os.environ, TRITON_INTERPRET="1", OMP_NUM_THREADS="1")
    result = run_python(*arguments, cwd=ROOT, env=environment)
    assert result.returncode == 0, result.stdout[-3000:]
    assert "skipped" not in result.stdout


@pytest.fixture
def compile_site(monkeypatch):
    """Runs a site with each launch replaced by its compilation, and returns what was compiled."""
    from triton.backends.compiler import GPUTarget

    from mmadashift.ops.fused.cuda import backend

    def compile_site(site, shape, architecture, layout, dtype=torch.float32):
        driver = SimpleNamespace(
            get_current_device=lambda: architecture,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", architecture, 32),
        )
        compiled = []
        monkeypatch.setattr(triton.runtime.driver, "_active", driver)
        monkeypatch.setattr(dispatch, "_first_use", lambda variant: backend)
        monkeypatch.setattr(
            backend, "_launch", lambda k, _, *args: compiled.append(k.warmup(*args, grid=(1,)))
        )
        inputs = [torch.zeros(shape).to(dtype, memory_format=layout) for _ in site.norms]
        results(site, inputs, inputs[0])
        return compiled

    return compile_site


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
        (("x", "none"), torch.channels_last, torch.float32),
        (("relu", "none"), torch.channels_last, torch.float32),
        (("swish", "none"), torch.contiguous_format, torch.float32),
    ],
    ids=str,
)
def test_kernels_compile_without_atomics(compile_site, architecture, site, layout, dtype):
    kernels = compile_site(Site(site[0], 32, *site[1:]), (2, 32, 9, 9), architecture, layout, dtype)
    assert kernels
    for kernel in kernels:
        assert kernel.asm["cubin"]
        assert f"sm_{architecture}" in kernel.asm["ptx"]
        assert not re.search(r"\s(atom|red)\.", kernel.asm["ptx"])


@pytest.mark.parametrize(
    ("site", "dtype"), [(("b", "training", "none"), torch.float32), (("ma",), torch.bfloat16)]
)
def test_a_new_batch_height_or_width_compiles_nothing(compile_site, site, dtype):
    site = Site(site[0], 32, *site[1:])
    hashes = {
        tuple(k.hash for k in compile_site(site, shape, 90, torch.contiguous_format, dtype))
        for shape in [(2, 32, 9, 9), (1, 32, 16, 64), (16, 32, 1, 1), (3, 32, 50, 67)]
    }
    assert len(hashes) == 1
