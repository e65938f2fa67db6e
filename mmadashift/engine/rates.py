"""Scales a recipe's learning rate, with its whole curve, to the batch that a run has."""

from collections.abc import Mapping
from typing import Any

from mmengine.optim import OptimWrapperDict
from mmengine.runner import Runner

from ..config_parts import dicts_in, type_name
from ..errors import InputError, refuse_unknown

_POWERS = dict(linear=1, sqrt=0.5)
# These divide by the gradient's size, so their step does not grow with the batch as SGD's does.
_ADAPTIVE = ("ada", "lamb")
# The options of schedulers that are rates, and not ratios.
_RATES = ("eta_min", "eta_max", "min_value")


def wrappers_of(wrapper: Any) -> list[Any]:
    """One for each optimizer of a run."""
    return list(wrapper.values()) if isinstance(wrapper, OptimWrapperDict) else [wrapper]


def images_per_step(runner: Runner) -> int:
    """On all devices together."""
    loader = runner.train_dataloader
    return (loader.batch_size or loader.batch_sampler.batch_size or 1) * runner.world_size


def scale_rates(
    wrapper: Any, options: Mapping[str, Any], images: int, schedulers: Any
) -> tuple[float, str]:
    """`options` are the config's `auto_scale_lr`. Returns the factor, and the rate in words.

    Unlike mmengine, this counts accumulated steps.
    """
    wrappers = wrappers_of(wrapper)
    batch = images * wrappers[0]._accumulative_counts
    factor, origin = 1.0, ""
    optimizer = wrappers[0].optimizer
    rate = peak_rate(schedulers, optimizer.defaults.get("lr"))
    if options.get("enable"):
        if "base_batch_size" not in options:
            raise InputError("Scaling the learning rate needs auto_scale_lr.base_batch_size.")
        is_adaptive = any(part in type(optimizer).__name__.lower() for part in _ADAPTIVE)
        rule = options.get("rule") or ("sqrt" if is_adaptive else "linear")
        refuse_unknown([rule], list(_POWERS), "auto_scale_lr.rule")
        factor = (batch / options["base_batch_size"]) ** _POWERS[rule]
    if not rate:  # The optimiser finds its own.
        return 1, f"Learning rate: none is set, for batch size {batch}"
    if factor != 1:
        origin = f" (scaled from {rate:g} for batch size {options['base_batch_size']}, {rule})"
        for group in (group for each in wrappers for group in each.param_groups):
            group["lr"] *= factor
    return factor, f"Learning rate: {rate * factor:g} for batch size {batch}{origin}"


def peak_rate(schedulers: Any, optimizer_rate: float | None) -> float | None:
    """A one-cycle schedule names its own peak, and ignores the optimiser's rate."""
    peaks = [each.get("eta_max") for _, each in dicts_in(schedulers)]
    return max((peak for peak in peaks if isinstance(peak, float | int)), default=optimizer_rate)


def has_rates_by_group(schedulers: Any) -> bool:
    """Whether a scheduler's config lists a rate for each of the optimiser's groups."""
    rates = (each.get(name) for _, each in dicts_in(schedulers) for name in _RATES)
    return any(isinstance(each, list | tuple) for each in rates)


def with_scaled_rates(scheduler: Mapping[str, Any], factor: float) -> dict[str, Any]:
    """A scheduler's config, with the floors and peaks that it gives as rates multiplied."""
    scaled = dict(scheduler)
    kind = type_name(scheduler) or getattr(scheduler.get("type"), "__name__", "")
    if factor != 1 and scheduler.get("param_name", "lr") == "lr" and "Momentum" not in kind:
        for name in filter(scheduler.get, _RATES):
            rates = scheduler[name]
            is_list = isinstance(rates, list | tuple)
            scaled[name] = [rate * factor for rate in rates] if is_list else rates * factor
    return scaled
