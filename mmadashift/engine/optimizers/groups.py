"""Merges an optimiser's equal groups. `paramwise_cfg` makes one for each parameter.

Checkpoints keep the groups as the config wrote them. A resumed run may therefore merge them
otherwise, after a change of its settings.
"""

from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from .lamb import Lamb

# A scheduler's lists that have a value for each group.
_BY_GROUP = ("base_values", "_last_value", "min_values")


def can_merge(optimizer: Optimizer) -> bool:
    """Whether the updates are known not to depend on the grouping."""
    return type(optimizer).__module__.startswith("torch.optim.") or type(optimizer) is Lamb


class MergedGroups:
    """Merges the groups in place, and translates saved states between the two forms."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self._written = [list(group["params"]) for group in optimizer.param_groups]
        # For each written group, the merged one that has its parameters.
        self._owners: list[int] = []
        distinct: list[dict[str, Any]] = []
        merged: list[dict[str, Any]] = []
        for group in optimizer.param_groups:
            settings = {key: value for key, value in group.items() if key != "params"}
            if settings not in distinct:
                distinct.append(settings)
                merged.append({**group, "params": []})
            self._owners.append(distinct.index(settings))
            merged[self._owners[-1]]["params"] += group["params"]
        optimizer.param_groups[:] = merged
        self._first_members = [self._owners.index(owner) for owner in range(len(merged))]

    def as_written(self, state: dict[str, Any]) -> dict[str, Any]:
        """Translate the optimiser's state dict to the config's groups."""
        # A hook may have added groups since.
        added = self._merged()[len(self._first_members) :]
        return _regrouped(state, self._merged(), self._written + added, self._owners)

    def as_merged(self, state: dict[str, Any]) -> dict[str, Any]:
        """Translate a checkpoint's state of the optimiser to the merged groups."""
        return _regrouped(state, self._written, self._merged(), self._first_members)

    def schedule_as_written(self, state: dict[str, Any]) -> dict[str, Any]:
        return state | {k: _picked(state[k], self._owners) for k in _BY_GROUP if k in state}

    def schedule_as_merged(self, state: dict[str, Any]) -> dict[str, Any]:
        return state | {
            key: _picked(state[key], self._first_members, len(self._owners))
            for key in _BY_GROUP
            if key in state
        }

    def _merged(self) -> list[list[Tensor]]:
        return [group["params"] for group in self.optimizer.param_groups]


def _picked(values: list[Any], sources: list[int], count: int | None = None) -> list[Any]:
    """Pick from the first `count` values, and keep the later ones, such as mmengine's base rate."""
    return [*(values[source] for source in sources), *values[count or max(sources) + 1 :]]


def _regrouped(
    state: dict[str, Any], old: list[list[Tensor]], new: list[list[Tensor]], sources: list[int]
) -> dict[str, Any]:
    """`sources` has, for each new group, the old one whose settings it takes."""
    order = [id(parameter) for group in old for parameter in group]
    numbers = {id(p): number for number, p in enumerate(p for group in new for p in group)}
    settings = _picked(state["param_groups"], sources)
    return state | dict(
        state={numbers[order[number]]: values for number, values in state["state"].items()},
        param_groups=[
            {**group, "params": [numbers[id(each)] for each in parameters]}
            for group, parameters in zip(settings, new, strict=False)
        ],
    )
