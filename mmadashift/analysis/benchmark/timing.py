"""Times the stock model and ours, each as it is and compiled, in turns."""

import os
import platform
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...activations.base import Activation
from ...errors import InputError
from ...ops.fused.dispatch import fused_kernels, has_failed
from ...progress import progress
from .workloads import Workload

VARIANTS = (
    "stock",
    "stock-compiled",
    "plain",
    "plain-compiled",
    "fused",
    "fused-compiled",
    "swapped",
)
_WITH_KERNELS = ("fused", "fused-compiled", "swapped")
PHASES = ("training", "inference")
# Short steps are repeated until one timing lasts about this many seconds.
_SHORTEST_TIMING = 0.05


@dataclass
class Timing:
    """Seconds per step, for each round."""

    variant: str
    phase: str
    seconds: list[float]
    saved_bytes: int | None = None


def measure(build: Callable[..., Workload], variants: Sequence[str], rounds: int) -> list[Timing]:
    """Time the workloads that `build(stock=...)` makes. Stock always runs, for the ratios."""
    workloads = {}
    # Each compiled variant is a form of the same code, in each phase.
    torch._dynamo.config.cache_size_limit = max(torch._dynamo.config.cache_size_limit, 64)
    for variant in (each for each in VARIANTS if each == "stock" or each in variants):
        torch.manual_seed(0)
        with fused_kernels(variant in _WITH_KERNELS):
            workload = build(stock=variant.startswith(("stock", "swapped")))
        if variant == "swapped" and not workload.swap():
            continue
        workloads[variant] = workload
        if "compiled" in variant:
            workload.call = torch.compile(workload.module)
        has_kernel = any(
            m.has_kernel for m in workload.module.modules() if isinstance(m, Activation)
        )
        if variant in _WITH_KERNELS and not has_kernel:
            print(f"This activation has no fused kernel, so there is no row for {variant}.")
            del workloads[variant]
    return [result for phase in PHASES for result in _measure_phase(workloads, phase, rounds)]


def copy_bandwidth(like: Tensor) -> float:
    """Bytes read plus bytes written per second, in the best of several copies of this size."""
    copy = partial(torch.zeros_like(like).copy_, like.detach())
    repeats = _repeats_for(copy, like.device)
    return 2 * like.nbytes / min(_time(copy, repeats, like.device) for _ in range(9))


def describe_machine(device: torch.device) -> dict[str, Any]:
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    else:
        lines = (
            Path("/proc/cpuinfo").read_text().splitlines() if platform.system() == "Linux" else []
        )
        names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
        name = names[0] if names else platform.machine()
    allocator = {key: value for key, value in os.environ.items() if key.startswith("MALLOC_")}
    return dict(device=name, threads=torch.get_num_threads(), torch=torch.__version__, **allocator)


def _measure_phase(workloads: dict[str, Workload], phase: str, rounds: int) -> list[Timing]:
    results, timers = {}, {}
    for variant, workload in workloads.items():
        print(f"Warming up: {variant}, {phase}", flush=True)
        device, is_training = workload.setting.device, phase == "training"
        workload.module.train(is_training)
        step = workload.train_step if is_training else workload.infer
        with fused_kernels(variant in _WITH_KERNELS):
            _warm_up(step, variant, device)
            timers[variant] = partial(_time, step, _repeats_for(step, device), device)
            saved = _saved_bytes(workload) if is_training else None
        results[variant] = Timing(variant, phase, [], saved)
    for index in progress(range(rounds), f"Timing {phase}", unit=" rounds"):
        # Rotating the order spreads drift, and what each leaves in the caches, over all variants.
        for variant in np.roll(list(workloads), index):
            with fused_kernels(variant in _WITH_KERNELS):
                results[variant].seconds.append(timers[variant]())
    return list(results.values())


def _warm_up(step: Callable[[], None], variant: str, device: torch.device) -> None:
    try:
        step()
    except Exception as error:
        if "compiled" not in variant:
            raise
        raise InputError(
            f"torch.compile failed ({str(error).strip().splitlines()[0]}). On a CPU it needs a "
            "C++ compiler. Leave it out with --variants plain fused."
        ) from error
    if variant == "fused" and has_failed(device):
        raise InputError("The fused kernels do not run here. `mmadashift doctor` says why.")


def _repeats_for(step: Callable[[], Any], device: torch.device) -> int:
    return max(1, round(_SHORTEST_TIMING / _time(step, 1, device)))


def _time(step: Callable[[], Any], repeats: int, device: torch.device) -> float:
    wait = partial(torch.cuda.synchronize, device) if device.type == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        step()
    wait()
    return (time.perf_counter() - start) / repeats


def _saved_bytes(workload: Workload) -> int:
    """The storage that autograd holds after a forward pass, without the weights."""
    sizes = {}

    def count(tensor: Tensor) -> Tensor:
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        workload.forward()
    for tensor in (*workload.module.parameters(), *workload.module.buffers()):
        sizes.pop(tensor.untyped_storage().data_ptr(), None)
    return sum(sizes.values())
