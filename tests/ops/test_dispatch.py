import logging

import pytest
import torch

from mmadashift import AdaShiftB
from mmadashift.errors import InputError
from mmadashift.ops.fused import dispatch, passes
from mmadashift.ops.fused.plan import OF_NORM_BIAS

from ..tiny import run_python
from .sites import plain


@pytest.fixture
def log(monkeypatch):
    """The log of a process that has not used the kernels yet."""
    lines = []
    monkeypatch.setattr(dispatch, "_failed_devices", set())
    monkeypatch.setattr(logging.getLogger("mmadashift"), "handle", lambda r: lines.append(r.msg))
    for remembered in (dispatch._first_use, dispatch._say_once):
        remembered.cache_clear()
    yield lines
    dispatch._first_use.cache_clear()


def assert_right_answers(device):
    layer = AdaShiftB(4, 1).to(device)
    for layout in (torch.contiguous_format, torch.channels_last):
        x = torch.ones(2, 4, 3, 3, device=device).cumsum(1).to(memory_format=layout)
        y = layer(x)
        t = torch.arange(1.0, 5, device=device)
        expected = t * (t + (t - 2.5) / 1.25**0.5).sigmoid()
        torch.testing.assert_close(y[1, :, 2, 2], expected)


def test_the_first_use_is_checked_quietly_and_announced_once(device, log):
    states = [torch.get_rng_state, *[torch.cuda.get_rng_state] * (device == "cuda")]
    before = [state() for state in states]
    with torch.inference_mode():
        assert_right_answers(device)
    torch.testing.assert_close([state() for state in states], before)
    assert [line.split(" (")[0] for line in log] == [f"Kernels: fused, for the {device}"]


def test_kernels_that_give_wrong_answers_are_dropped_with_one_line(device, log, monkeypatch):
    finish = passes.finish_backward

    def spoilt(*arguments):
        *of_maps, gradients = finish(*arguments)
        gradients[OF_NORM_BIAS] *= 1.1
        return *of_maps, gradients

    monkeypatch.setattr(passes, "finish_backward", spoilt)
    assert_right_answers(device)
    (line,) = log
    assert "plain PyTorch" in line
    assert "the gradient of bias differs" in line


def test_a_stack_without_the_kernels_packages_takes_the_plain_path(log, monkeypatch):
    monkeypatch.setitem(dispatch.BACKENDS, "cpu", "no_such_compiler")
    assert_right_answers("cpu")
    (line,) = log
    assert "No module named 'no_such_compiler'" in line


def test_the_switch(log, monkeypatch):
    plain(assert_right_answers, "cpu")
    assert log == ["Kernels: plain PyTorch, since MMADASHIFT_FUSED=0."]
    monkeypatch.setenv("MMADASHIFT_FUSED", "off")
    with pytest.raises(InputError, match="must be 0 or 1"):
        assert_right_answers("cpu")


def test_training_logs_the_path_once(projects, log, monkeypatch, tmp_path):
    pytest.importorskip("numba")
    monkeypatch.delattr(logging.getLogger("mmadashift"), "handle")
    assert projects["imagenet"].train() == 0
    (file,) = tmp_path.glob("work/*/*.log")
    assert file.read_text().count("Kernels: fused") == 1


@pytest.mark.slow
def test_new_sizes_and_new_processes_compile_nothing():
    pytest.importorskip("numba")
    code = """
import torch
from numba.core import event
from mmadashift import AdaShiftB
with event.install_recorder("numba:compile") as compilations:
    for size in SIZES:
        y = AdaShiftB(size)(torch.randn(2, size, size, 9, requires_grad=True))
        assert "FusedSite" in y.grad_fn.name()
        y.sum().backward()
print(len(compilations.buffer))
"""
    run_python("-c", code.replace("SIZES", "[64]"), check=True)
    assert run_python("-c", code.replace("SIZES", "[1, 16, 77]")).stdout == "0\n"
