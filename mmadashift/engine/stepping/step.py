"""One training step: with a batched loss where the model has one, and replayed where it can be."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...tasks import TASKS
from ...tasks.batched import BatchedLoss, NoBatchedLoss, Stacker
from ..loading.parcels import Parcel, opened, pack
from . import card
from .gradients import Gradients
from .model_state import ModelState
from .replays import Replays
from .suitability import ORDINARY_WRAPPERS, reason_against_graphs, require_ordinary_run

logger = logging.getLogger("mmadashift")
# The terms of the loss, and the places of the parameters that got a gradient.
Differentiated = tuple[dict[str, Tensor], frozenset[int]]


def step_for(runner: Any) -> "LibraryStep":
    """Call this once the weights are loaded."""
    model = runner.model.module if runner.distributed else runner.model
    try:
        require_ordinary_run(runner, model)
        return BatchedStep(runner, model)
    except NoBatchedLoss as reason:
        return LibraryStep(runner, str(reason))


class LibraryStep:
    """The model's own `train_step`."""

    stacker: Stacker | None = None
    replays: Replays | None = None

    def __init__(self, runner: Any, why_unbatched: str) -> None:
        self.runner, self.wrapper = runner, runner.optim_wrapper
        self._why_unbatched = why_unbatched
        self._said: set[str] = set()
        self._of_clipping: dict[str, Tensor] = {}
        if type(self.wrapper) in ORDINARY_WRAPPERS and self.wrapper.clip_grad_kwargs:
            self.wrapper.clip_func = partial(self._clip, self.wrapper.clip_func)

    def __call__(self, batch: Any) -> Any:
        outputs = self._take(batch)
        if self._of_clipping and isinstance(outputs, dict):
            outputs, self._of_clipping = {**outputs, **self._of_clipping}, {}
        return outputs

    def release(self) -> None:
        if self.replays:
            self.replays.release()

    def _take(self, batch: Any) -> Any:
        self._say(f"the library's own loss, since {self._why_unbatched}")
        return self.runner.model.train_step(opened(batch, for_device=True), self.wrapper)

    def _clip(self, clip: Callable[..., Tensor | None], *args: Any, **kwargs: Any) -> None:
        """mmengine would wait for the gradients' norm to log it. It joins the outputs instead."""
        if (norm := clip(*args, **kwargs)) is not None:
            self._of_clipping[self.wrapper.grad_name] = norm

    def _say(self, path: str) -> None:
        if path not in self._said:
            self._said.add(path)
            logger.info(f"Step: {path}.")


class BatchedStep(LibraryStep):
    """It sums the gradients itself, even where a batch needs the library's loss.

    So all ranks meet in one collective, whether they have replayed the step or not.
    """

    def __init__(self, runner: Any, model: Any) -> None:
        self.model, self._device = model, next(model.parameters()).device
        own_card = card.card_for(self._device)
        self._why_eager = reason_against_graphs(runner, model) if own_card else ""
        if own_card and not self._why_eager:
            self.replays = Replays(own_card, "Training", patience=1)
        task = TASKS[runner.cfg.default_scope]
        self._new_loss = partial(task.batched_loss, model, few_shapes=bool(self.replays))
        self._loss: BatchedLoss | None = self._new_loss()
        self.stacker, self._state = self._loss.stacker, ModelState(model)
        self._gradients = Gradients(self._learning())
        super().__init__(runner, "")

    def _take(self, batch: Any) -> dict[str, Tensor]:
        if not self._state.is_current():
            self._follow_model()
        gradients, wrapper, has_ranks = self._gradients, self.wrapper, self.runner.world_size > 1
        # The wrapper counts the step, and this gets its factors for accumulation and for fp16.
        unit = torch.ones((), device=self._device, requires_grad=True)
        wrapper.backward(wrapper.scale_loss(unit))
        earlier = gradients.take_over()
        outputs, found = self._differentiate(batch, unit.grad)
        # Every rank must update the same parameters.
        gradients.hand_out(range(len(gradients.parameters)) if has_ranks else earlier | found)
        if wrapper.should_update():
            if has_ranks:
                gradients.average_over_ranks()
            wrapper.step()
            wrapper.zero_grad()
        return outputs

    def _differentiate(self, batch: Any, factor: Any) -> Differentiated:
        loss, hooked = self._loss, self._state.hooked_modules()
        if loss is None:
            return self._by_library(batch, factor, self._why_unbatched)
        if any(each in hooked for each in loss.bypassed):
            return self._by_library(batch, factor, "a hook watches a module that ours would skip")
        is_packed = isinstance(batch, Parcel) and batch.stacker == loss.stacker
        parcel = batch if is_packed else pack(opened(batch), loss.stacker)
        if not parcel.stacks:
            return self._by_library(batch, factor, "a batch has unusual images or labels")
        content = parcel.stacked_content()
        if self._device.type == "cuda":
            content = content.pin_memory()
        loss.draw(parcel.stacked_in(content))

        def run(content: Tensor, factor: Tensor) -> Differentiated:
            return self._backward(partial(loss, parcel.stacked_in(content)), factor)

        state, why_eager = self._state, self._why_eager
        if self.replays and (hooked or state.has_hooked_parameters()):
            why_eager = "a hook watches the model"
        elif self.replays and not self.replays.has_given_up:
            self._say("a batched loss, replayed as CUDA graphs")
            written = [self._gradients.buffer, *state.buffers, *state.parameters]
            return self.replays(
                run, tuple(parcel.stacks.items()), [content, factor], state, written
            )
        self._say(
            "a batched loss" + (f", without CUDA graphs, since {why_eager}" if why_eager else "")
        )
        self.release()
        return run(content.to(self._device, non_blocking=True), factor)

    def _by_library(self, batch: Any, factor: Tensor, reason: str) -> Differentiated:
        def losses_of() -> Any:
            data = self.model.data_preprocessor(opened(batch, for_device=True), True)
            return self.model._run_forward(data, mode="loss")

        self._say(f"the library's own loss, since {reason}")
        self.release()  # The step may need the graphs' memory.
        return self._backward(losses_of, factor)

    def _backward(self, losses_of: Callable[[], Any], factor: Tensor) -> Differentiated:
        # During a capture these are twins of the parameters.
        leaves = self._learning()
        for each in leaves:  # A step in which memory ran out may have left some.
            each.grad = None
        with self.wrapper.optim_context(self.model):
            losses = losses_of()
        loss, terms = self.model.parse_losses(losses)
        loss.backward(factor.to(loss.dtype))
        outputs = {name: value.detach() for name, value in terms.items()}
        return outputs, self._gradients.add_from(leaves)

    def _follow_model(self) -> None:
        """Read the model's settings and parameters again, since a hook has changed them."""
        try:
            self._loss = self._new_loss()
        except NoBatchedLoss as reason:
            self._loss, self._why_unbatched = None, str(reason)
        self._state, learning = ModelState(self.model), self._learning()
        if not self._gradients.fits(learning):
            self._gradients = Gradients(learning)

    def _learning(self) -> list[Tensor]:
        return [each for each in self.model.parameters() if each.requires_grad]
