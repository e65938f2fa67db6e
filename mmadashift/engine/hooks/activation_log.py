"""Sends the size of the shifts, and the fractional orders, to the logging back ends."""

from functools import partial
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor

from ...activations.adashift import AdaShift
from ...activations.fractional import FractionalActivation
from .losses import on_host


class ActivationLogHook(Hook):
    """Logs `shift/LAYER`, the root mean square of Δ, and `order/LAYER`, the mean order.

    Our runner adds it, at the logger's interval, unless the config has one.
    """

    def __init__(self, interval: int = 50) -> None:
        self.interval = interval
        self._watches: list[Any] = []
        self._values: dict[str, Tensor] = {}

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        is_due = self.every_n_train_iters(runner, self.interval) or self.is_last_train_iter(runner)
        if not is_due:
            return
        for name, layer in getattr(runner.model, "module", runner.model).named_modules():
            if isinstance(layer, FractionalActivation):
                self._values[f"order/{name}"] = layer.order.detach().mean()
            elif isinstance(layer, AdaShift) and layer.shift is not None:
                layer.observer = partial(self._record, f"shift/{name}")
                self._watches.append(layer)

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        while self._watches:
            self._watches.pop().observer = None
        if self._values:
            (scalars,) = on_host([self._values])
            scalars = {name: float(value) for name, value in scalars.items()}
            runner.visualizer.add_scalars(scalars, step=runner.iter + 1)
            self._values.clear()

    def _record(self, name: str, shift: Tensor) -> None:
        self._values[name] = shift.detach().float().square().mean().sqrt()
