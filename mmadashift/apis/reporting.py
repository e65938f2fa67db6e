"""Writes the report at the end of `train` and of `test`, and keeps a detector's best threshold."""

import json
import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import mmcv
import torch
from mmengine.dist import broadcast, broadcast_object_list, collect_results, is_main_process
from mmengine.hooks import Hook
from mmengine.runner.amp import autocast
from PIL import Image
from torch import Tensor, nn

from ..activations.adashift import AdaShift
from ..checkpoints.reading import read_checkpoint
from ..datasets.decoding import range_in
from ..datasets.summary import members
from ..engine.hooks.checkpoint import checkpoint_hook
from ..errors import InputError
from ..files import free_name, write_text
from ..progress import progress
from ..tasks.base import Task
from ..tasks.reports.figures import Tally
from ..tasks.reports.observations import Observation
from ..tasks.reports.page import render_page
from ..tasks.results.canvas import side_by_side
from ..tasks.results.legend import THRESHOLD_KEY, Legend
from .images import read_rgb

_MOST_IMAGES, _PICTURE_SIDE = 8, 400

logger = logging.getLogger("mmadashift")


class ReportHook(Hook):
    """Watches the validation or the test. With `writes_page` it also writes the report."""

    # Before the checkpoint is saved, and before averaged weights are swapped back.
    priority = "VERY_HIGH"

    def __init__(self, task: Task, writes_page: bool) -> None:
        self.task, self.writes_page = task, writes_page
        self.threshold: float | None = None
        self._seen: list[Observation | None] = []
        self._instances = cache(_instances_by_path)

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        if not runner._starts_training:
            self.threshold = (checkpoint["meta"].get("dataset_meta") or {}).get(THRESHOLD_KEY)

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        if self.threshold is not None and (known := checkpoint["meta"].get("dataset_meta")):
            checkpoint["meta"]["dataset_meta"] = {**known, THRESHOLD_KEY: self.threshold}

    def after_val_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = ()
    ) -> None:
        if self.task.has_threshold:
            self._observe(runner.val_dataloader, outputs)

    def after_val_epoch(self, runner: Any, metrics: Any = None) -> None:
        if self.task.has_threshold and (seen := self._gathered(runner.val_dataloader)):
            self.threshold = _tally(seen, runner.val_dataloader).best_threshold()

    def after_train(self, runner: Any) -> None:
        keeper = checkpoint_hook(runner)
        best = keeper and keeper.save_best and keeper.best(runner)
        # Only the first rank knows the best file, so the others take its weights.
        file = [best[1] if best and runner.val_loop is not None else None]
        broadcast_object_list(file)
        if not (self.writes_page and file[0]):
            return
        model = runner._bare_model()
        with _never_failing(), _with_weights(model, file[0]) as threshold:
            self.threshold = threshold
            seen = self._pass(model.val_step, runner.val_loop)
            self._report(
                model, model.val_step, runner.val_loop, seen, file[0], Path(runner.work_dir)
            )

    def after_test_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = ()
    ) -> None:
        if self.writes_page:
            self._observe(runner.test_dataloader, outputs)

    def after_test_epoch(self, runner: Any, metrics: Any = None) -> None:
        # With no score, the labels may be stand-ins, as those of a benchmark's hidden split are.
        if self.writes_page and metrics:
            model, loop, folder = runner.model, runner.test_loop, Path(runner.log_dir, "report")
            with _never_failing():
                seen = self._gathered(loop.dataloader)
                self._report(model, model.test_step, loop, seen, runner._load_from, folder)

    def _observe(self, loader: Any, samples: Sequence[Any]) -> None:
        for sample in samples:
            observation = self.task.observe(sample, partial(self._instances, loader.dataset))
            if observation is not None:
                observation.source = sample.get("img_path") or sample.get("sample_idx")
            self._seen.append(observation)

    def _gathered(self, loader: Any) -> list[Any]:
        """All ranks' observations on the first rank. Empty if an image has none."""
        seen, self._seen = collect_results(self._seen, len(loader.dataset)) or [], []
        return [] if None in seen or not loader.dataset.metainfo.get("classes") else seen

    @torch.no_grad()
    def _pass(self, step: Any, loop: Any) -> list[Observation]:
        for batch in progress(loop.dataloader, "Report", unit=" batches"):
            with autocast(enabled=loop.fp16):
                self._observe(loop.dataloader, step(batch))
        return self._gathered(loop.dataloader)

    def _report(
        self, model: Any, step: Any, loop: Any, seen: list[Observation], file: str, folder: Path
    ) -> None:
        has_any = [bool(seen)]
        broadcast_object_list(has_any)
        if not has_any[0]:
            return
        with _without_shifts(model) as squares:
            unshifted = self._pass(step, loop) if squares is not None else []
        if not is_main_process():
            return
        loader, task = loop.dataloader, self.task
        tally, threshold, origin = _tally(seen, loader), 0.0, ""
        if task.has_threshold:
            origin = "the checkpoint's threshold" if self.threshold else "where F1 is best on them"
            threshold = self.threshold or tally.best_threshold() or 0
        legend = Legend({**loader.dataset.metainfo, THRESHOLD_KEY: threshold})
        figures: dict[str, Any] = dict(
            checkpoint=Path(file).name,
            images=len(seen),
            unit=task.unit,
            score_name=task.report_score,
            score=task.score_of(tally),
            threshold=threshold,
            threshold_origin=origin,
            shifts=None,
        )
        if unshifted and squares:
            size = math.sqrt(sum(squares) / len(squares))
            figures["shifts"] = dict(
                score_without=task.score_of(_tally(unshifted, loader)), size=size
            )
        figures |= tally.describe(legend.classes, threshold)
        judged = [(each.mistakes(threshold, legend), each) for each in seen]
        pictures = {}
        for key, rank in dict(worst="size", suspect="confidence").items():
            first = sorted(judged, key=lambda pair: -getattr(pair[0], rank))[:_MOST_IMAGES]
            chosen = [(found, each) for found, each in first if getattr(found, rank)]
            figures[key] = [
                dict(image=each.source, summary=found.summary) for found, each in chosen
            ]
            for _, each in chosen:
                with suppress(InputError, OSError):  # An archive's images have no files.
                    pictures[each.source] = _picture(each, legend, loader.dataset)
        write_text(free_name(folder / "report.json"), json.dumps(figures))
        write_text(page := free_name(folder / "report.html"), render_page(figures, pictures))
        if shifts := figures["shifts"]:
            whole, without = 100 * figures["score"], 100 * shifts["score_without"]
            logger.info(f"{task.report_score} is {whole:.1f}, and {without:.1f} with no shift.")
        logger.info(f"Report: {page}")


def _tally(seen: Sequence[Observation], loader: Any) -> Tally:
    return Tally(seen, len(loader.dataset.metainfo["classes"]))


def _instances_by_path(dataset: Any) -> dict[str, Any]:
    """Each image's objects as the data has them, whatever the pipeline makes of them."""
    items = (each.get_data_info(at) for each in members(dataset) for at in range(len(each)))
    return {item.get("img_path"): item.get("instances") for item in items}


def _picture(observation: Observation, legend: Legend, dataset: Any) -> Image.Image:
    image = read_rgb(str(observation.source), range_in(members(dataset)[0]))
    small, scale = mmcv.imrescale(image, (_PICTURE_SIDE, _PICTURE_SIDE), True, "area")
    return side_by_side([each.draw() for each in observation.results(small, scale, legend)])


@contextmanager
def _never_failing() -> Iterator[None]:
    """Turn an error into a warning, since a run's scores and checkpoints need no report."""
    try:
        yield
    except Exception as error:
        logger.warning(f"There is no report, since {type(error).__name__}: {error}")


@contextmanager
def _with_weights(model: nn.Module, file: str) -> Iterator[float | None]:
    """Evaluate with a checkpoint's weights for a while. Gives its threshold."""
    before = {k: v.to("cpu", copy=True) for k, v in model.state_dict().items()}
    meta: dict[str, Any] = {}
    try:
        if is_main_process():
            checkpoint = read_checkpoint(file)
            meta = checkpoint["meta"].get("dataset_meta") or {}
            model.load_state_dict(checkpoint["state_dict"])
        for each in (*model.parameters(), *model.buffers()):
            broadcast(each.data)
        model.eval()
        yield meta.get(THRESHOLD_KEY)
    finally:
        model.load_state_dict(before)


@contextmanager
def _without_shifts(model: nn.Module) -> Iterator[list[float] | None]:
    """Set every Δ to 0. Gives the dropped ones' mean squares, or None if the model has none."""
    squares: list[float] = []

    def drop(shift: nn.Module, inputs: Any, values: Tensor) -> Tensor:
        squares.append(values.float().square().mean().item())
        return torch.zeros_like(values)

    # In the paper's prototypes, 0 is not the value that does nothing.
    layers = [m for m in model.modules() if isinstance(m, AdaShift) and m.prototype is None]
    with ExitStack() as stack:
        for layer in layers:
            stack.enter_context(layer.shift.register_forward_hook(drop))
        yield squares if layers else None
