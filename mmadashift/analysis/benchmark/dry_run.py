"""What a site would do on a card, found without one: each launch is compiled, and not run."""

import re
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from prettytable import PrettyTable
from torch.utils._python_dispatch import TorchDispatchMode

from ...activations.base import run_site
from ...errors import InputError
from ...ops.branches import Branch
from ...ops.fused.dispatch import running_on
from ...ops.fused.plan import Plan
from ...version import release_of
from .workloads import Workload

_TIMED_STEPS = 2000


class Launched(NamedTuple):
    name: str
    programs: int
    compiled: Any

    @property
    def map_load_bits(self) -> int | None:
        """The narrowest load of a map, which are those of `tiles.py`. None if it reads no map."""
        ptx = self.compiled.asm["ptx"]
        files = re.findall(r'\.file\s+(\d+)\s+".*tiles\.py"', ptx)
        blocks = [block for block in re.split(r"\.loc\s+", ptx) if block.split()[0] in files]
        loads = re.findall(r"ld\.global\S*?(?:\.v(\d))?\.[bfsu](\d+)\s", "".join(blocks))
        return min((int(lanes or 1) * int(bits) for lanes, bits in loads), default=None)


class Phase(NamedTuple):
    launches: list[Launched]
    other_operations: list[str]


class _Operations(TorchDispatchMode):
    """Lists torch's operations, but for those that only take memory or make a view."""

    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = operator.overloadpacket.__name__
        if not (operator.is_view or "empty" in name):
            self.names.append(name)
        return operator(*args, **(kwargs or {}))


class DryBackend:
    """The CUDA backend for tensors of any device."""

    NAME = "dry run"

    def __init__(self) -> None:
        from ...ops.fused.cuda import backend

        self._real = backend
        self.band_size, self.infer, self.attend = backend.band_size, backend.infer, backend.attend
        # None while nothing is recorded.
        self.launches: list[Launched] | None = None

    def bind(self, kernel: str, plan: Plan) -> Callable[..., None]:
        launch = self._real.launch_for(kernel, plan)

        def compile_only(*arguments: Any) -> None:
            if self.launches is not None:
                options = dict(grid=launch.grid, num_warps=launch.warps)
                compiled = launch.kernel.warmup(*arguments, **options)
                self.launches.append(Launched(kernel, launch.grid[0], compiled))

        launch.run = compile_only
        return launch.launch

    def record(self, step: Callable[[], Any]) -> Phase:
        launches: list[Launched] = []
        self.launches = launches
        with _Operations() as operations:
            step()
        self.launches = None
        return Phase(launches, operations.names)


@contextmanager
def without_a_card(architecture: int = 90) -> Iterator[DryBackend]:
    try:
        import triton
        from triton.backends.compiler import GPUTarget

        if release_of(triton.__version__) < (3, 6):
            raise ImportError(f"this is {triton.__version__}")
        backend = DryBackend()
    except ImportError as error:
        raise InputError(f"--dry-run needs Triton 3.6 or later ({error}).") from error
    driver = SimpleNamespace(
        get_current_device=lambda: architecture,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", architecture, 32),
    )
    with patch.object(triton.runtime.driver, "_active", driver), running_on(backend):
        yield backend


def record_site(backend: DryBackend, site: Workload) -> dict[str, Phase]:
    upstream = torch.empty_like(site.inputs[0])
    leaves = [*site.inputs, *site.module.parameters()]
    site.module.train()
    training = backend.record(lambda: torch.autograd.grad(site.forward(), leaves, upstream))
    if not training.launches:
        raise InputError("This activation has no fused kernels, so there is nothing to count.")
    site.module.eval()
    return dict(training=training, inference=backend.record(site.infer))


def dry_run(site: Workload) -> str:
    with without_a_card() as backend:
        phases = record_site(backend, site)
        microseconds = _python_time(site)
    lines = []
    for name, (launches, others) in phases.items():
        table = PrettyTable(["kernel", "programs", "loads of maps, bits"], align="r")
        table.add_rows([[each.name, each.programs, each.map_load_bits or ""] for each in launches])
        listed = f" ({', '.join(dict.fromkeys(others))})" if others else ""
        lines += [
            f"{name}: {len(launches)} launches, {len(others)} other operations{listed}",
            table,
        ]
    lines.append(
        f"A training step spends {microseconds:.0f} µs in the site's Python, forward and backward, "
        "without Triton's launcher.\nThe kernels were compiled for sm_90, and not run."
    )
    return "\n".join(map(str, lines))


def _python_time(site: Workload) -> float:
    """The median. The site's backward is called directly, without autograd's engine."""
    site.module.train()
    module: Any = site.module
    (x, *others), norm, layer = site.inputs, module.norm, module.layer
    upstream, seconds = torch.empty_like(x), []
    for _ in range(_TIMED_STEPS):
        start = time.perf_counter()
        y: Any = run_site(layer, Branch(x, norm), Branch(others[0]) if others else None)
        forward = time.perf_counter() - start
        with torch.no_grad():
            start = time.perf_counter()
            kept: Sequence[Any] = y.grad_fn.apply(upstream)
            seconds.append(forward + time.perf_counter() - start)
        del y, kept
    return 1e6 * statistics.median(seconds)
