"""Times a training run from inside, in phases, and then stops it."""

import os
import statistics
import time
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch.autograd import DeviceType

from ...engine.loops import replays_of
from ...engine.rates import images_per_step

_FEWEST_STEPS = 2
_LAUNCHES = ("LaunchKernel", "GraphLaunch", "MemcpyAsync", "MemsetAsync")
_WAITS = ("cudaStreamSynchronize", "cudaEventSynchronize")
# On a card, each of these would be a wait.
_READS = ("aten::_local_scalar_dense", "aten::nonzero", "aten::_unique2")


class Timed(Exception):
    """Ends the run."""


class _Step(NamedTuple):
    loader: float
    host: float


class LoopWatch(Hook):
    """Register it with its `end_of_step`. The figures are for one step, with times in seconds."""

    priority = "HIGHEST"

    def __init__(self, seconds: float, has_card: bool) -> None:
        self.seconds, self.has_card = seconds, has_card
        self.figures: dict[str, Any] = {}
        self.end_of_step = _EndOfStep(self)

    def before_train(self, runner: Runner) -> None:
        self._phases = self._measure(runner)
        next(self._phases)
        self._ended = time.perf_counter()

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        self._began = time.perf_counter()

    def note_end(self) -> None:
        self._phases.send(_Step(self._began - self._ended, time.perf_counter() - self._began))
        self._ended = time.perf_counter()

    def _measure(self, runner: Any) -> Generator[None, _Step, None]:
        """Each `yield` lets the run take a step."""
        yield  # It compiles the kernels.
        if self.has_card:  # Most graphs are captured in this time.
            yield from self._steps_for(2 * self.seconds, _FEWEST_STEPS)
        replays = replays_of(runner)
        replayed, start = replays.replayed if replays else 0, self._idle_time()
        steps = yield from self._steps_for(self.seconds, _FEWEST_STEPS)
        self.figures = dict(
            steps=len(steps),
            step=(self._idle_time() - start) / len(steps),
            loader=statistics.fmean(each.loader for each in steps),
            replayed=(replays.replayed - replayed) / len(steps) if replays else 0,
            images=images_per_step(runner),
            workers=runner.train_dataloader.num_workers,
        )
        if self.has_card:  # A host that runs ahead would be timed while it waits for the card.
            steps = []
            for _ in range(10):
                self._idle_time()
                steps.append((yield))
        self.figures["host"] = statistics.median(each.host for each in steps)
        count = 5 if self.has_card else 1
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # It would print its start and its stop.
        with torch.profiler.profile() as profile:
            yield from self._steps_for(0, count)
        totals = _card_totals(profile.events()) if self.has_card else _cpu_totals(profile.events())
        self.figures |= {name: total / count for name, total in totals.items()}
        raise Timed

    def _steps_for(self, seconds: float, fewest: int) -> Generator[None, _Step, list[_Step]]:
        steps: list[_Step] = []
        end = time.perf_counter() + seconds
        while len(steps) < fewest or time.perf_counter() < end:
            steps.append((yield))
        return steps

    def _idle_time(self) -> float:
        if self.has_card:
            torch.cuda.synchronize()
        return time.perf_counter()


class _EndOfStep(Hook):
    priority = "LOWEST"

    def __init__(self, watch: LoopWatch) -> None:
        self.watch = watch

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        self.watch.note_end()


def _card_totals(events: Any) -> dict[str, float]:
    calls = [each.name for each in events if each.device_type == DeviceType.CPU]
    # An annotation, such as the optimiser's, is an event on both sides.
    spans = set(calls)
    work = (e for e in events if e.device_type == DeviceType.CUDA and e.name not in spans)
    return dict(
        card=sum(each.time_range.elapsed_us() for each in work) / 1e6,
        launches=sum(n.startswith("cu") and any(kind in n for kind in _LAUNCHES) for n in calls),
        waits=sum(name in _WAITS for name in calls),
    )


def _cpu_totals(events: Any) -> dict[str, float]:
    def callers(event: Any) -> Iterator[str]:
        while event := event.cpu_parent:
            yield event.name

    operators = [each for each in events if each.name.startswith("aten::")]
    outermost = [e for e in operators if not any(n.startswith("aten::") for n in callers(e))]
    # Torch's optimisers keep their counters on the host in any case.
    reads = [
        e for e in operators if e.name in _READS and not any("Optimizer" in n for n in callers(e))
    ]
    return dict(launches=sum(_computes(each.name) for each in outermost), waits=len(reads))


def _computes(name: str) -> bool:
    """Whether an operator does more than take memory or make a view."""
    packet = getattr(torch.ops.aten, name.removeprefix("aten::"))
    return "empty" not in name and not any(getattr(packet, n).is_view for n in packet.overloads())
