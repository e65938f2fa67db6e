"""Replays a model's backbone and neck in inference, where an input's shape recurs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from . import card
from .model_state import ModelState
from .replays import Replays

# A capture costs about as much as this many replays save.
_PATIENCE = 8


class FeatureReplays:
    """The head and its decoding stay eager: the host launches them while the card replays."""

    def __init__(self, model: Any, is_wanted: bool = True) -> None:
        self.model = model
        self.replays: Replays | None = None
        self._is_wanted = is_wanted and hasattr(type(model), "extract_feat")
        self._state: ModelState | None = None
        # The graphs have one set of inputs and outputs.
        self._lock = threading.RLock()
        # Always the same object, since ModelState sees it among the model's attributes.
        self._stand_in = self._extract_feat

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model, self._is_wanted)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Inside, the model's `extract_feat` is replayed."""
        device = next(self.model.parameters()).device if self._is_wanted else None
        if device and (self.replays is None or self.replays.card.device != device):
            own = card.card_for(device)
            self.replays = None if own is None else Replays(own, "Inference", _PATIENCE)
        with self._lock if self.replays else nullcontext():
            attributes = vars(self.model)
            if self.replays is None or "extract_feat" in attributes:
                yield
                return
            attributes["extract_feat"] = self._stand_in
            try:
                yield
            finally:
                del attributes["extract_feat"]

    def release(self) -> None:
        if self.replays:
            self.replays.release()

    def _extract_feat(self, *args: Any, **kwargs: Any) -> Any:
        replays, model = self.replays, self.model
        eager = type(model).extract_feat.__get__(model)
        is_plain = len(args) == 1 and type(args[0]) is Tensor and not kwargs
        if not (replays and is_plain) or replays.has_given_up or torch.is_grad_enabled():
            return eager(*args, **kwargs)
        if self._state is None or not self._state.is_current():
            self._state = ModelState(model)
        if self._state.hooked_modules() or any(each.training for each in self._state.modules):
            return eager(*args)
        (images,) = args
        modes = torch.is_autocast_enabled(), torch.is_inference_mode_enabled()
        key = images.shape, images.stride(), images.dtype, modes
        return replays(eager, key, args, self._state)
