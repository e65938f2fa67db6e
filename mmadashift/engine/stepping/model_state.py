"""Notices when anything but the values of its tensors changes in a model.

A batched loss has read the model's settings, and a graph has its settings and addresses built in.
"""

import itertools
import logging
import operator
from collections.abc import Collection
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from ...activations.adashift import AdaShift
from ...known_code import package_of

_HOOKS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
_OF_EVERY_MODULE = vars(nn.Module()).keys() - {"_parameters", "_buffers", "_modules"}
_PLAIN = (bool, int, float, str)
# Enough for an object in a list in an object, such as mixup's settings.
_DEPTH = 3
# A longer one holds data, and not settings.
_LONGEST_CONTAINER = 1024


class ModelState:
    def __init__(self, model: nn.Module) -> None:
        self.modules = list(model.modules())
        self.layers = [each for each in self.modules if isinstance(each, AdaShift)]
        self.parameters, self.buffers = list(model.parameters()), list(model.buffers())
        # These are live, so that a look at all of them runs at the speed of C.
        self._views: list[Collection[Any]] = []
        # The layers come first, so that the places of their observers are easy to count.
        self._observers, start = set(), 0
        for attributes in map(vars, self.layers):
            attributes.setdefault("observer", None)
            self._observers.add(start + list(attributes).index("observer"))
            start += len(attributes)
        others = [each for each in self.modules if not isinstance(each, AdaShift)]
        self._views += [vars(each).values() for each in (*self.layers, *others)]
        for name, value in (pair for each in self.modules for pair in vars(each).items()):
            if name not in _OF_EVERY_MODULE and name != "observer":
                self._watch(value, _DEPTH)

        self._values = self._present_values()
        tensors = (each for each in self._values if type(each) in (Tensor, nn.Parameter))
        self._tensors = [each for each in tensors if each.layout == torch.strided]
        # A kernel takes a number that lies on the host by its value.
        has_card = not all(each.is_cpu for each in self.parameters)
        self._on_host = [t for t in self._tensors if has_card and t.is_cpu and not t.is_inference()]
        self._facts = self._present_facts()
        self._hooks = [(m, getattr(m, f"_{name}")) for m in self.modules for name in _HOOKS]

    def is_current(self) -> bool:
        """Whether all is as it was, but for the layers' observers."""
        now, then = self._present_values(), self._values
        if len(now) != len(then) or self._present_facts() != self._facts:
            return False
        replaced = set(itertools.compress(itertools.count(), map(operator.is_not, now, then)))
        return all(
            type(now[at]) in _PLAIN and type(now[at]) is type(then[at]) and now[at] == then[at]
            for at in replaced - self._observers
        )

    def hooked_modules(self) -> list[nn.Module]:
        """The modules whose calls a hook watches that is not ours."""
        if any(getattr(nn.modules.module, f"_global_{name}") for name in _HOOKS):
            return self.modules
        return [each for each, hooks in self._hooks if hooks and not _are_ours(hooks)]

    def has_hooked_parameters(self) -> bool:
        return any(p._backward_hooks or p._post_accumulate_grad_hooks for p in self.parameters)

    def _watch(self, value: Any, depth: int) -> None:
        content: Collection[Any]
        if isinstance(value, dict):
            content = dict.values(value)
        elif isinstance(value, list | tuple | set):
            content = value
        elif hasattr(value, "__dict__") and not _is_opaque(value):
            content = vars(value).values()
        else:
            return
        if len(content) <= _LONGEST_CONTAINER:
            self._views.append(content)
            for each in content if depth > 1 else ():
                self._watch(each, depth - 1)

    def _present_values(self) -> list[Any]:
        return list(itertools.chain.from_iterable(self._views))

    def _present_facts(self) -> tuple[list[Any], ...]:
        return (
            list(map(Tensor.data_ptr, self._tensors)),
            [each.requires_grad for each in self.parameters],
            [each._version for each in self._on_host],
        )


def _is_opaque(value: Any) -> bool:
    """Whether an object's attributes are no settings of the model."""
    return isinstance(value, Tensor | nn.Module | type | logging.Logger | ModuleType)


def _are_ours(hooks: dict[int, Any]) -> bool:
    """Ours do the same whenever a shape recurs."""
    return all(package_of(each) == "mmadashift" for each in hooks.values())
