"""mmengine's loops for validation and testing, with images batched and the backbone replayed."""

from typing import Any

import torch
from mmengine.runner import BaseLoop, TestLoop, ValLoop
from mmengine.runner.amp import autocast
from torch import Tensor

from ..tasks import TASKS
from .loading.parcels import sample_count
from .shape_batches import MOST_WAITING_PIXELS, Job, ShapeQueue, batching_of
from .stepping.inference import FeatureReplays
from .stepping.model_state import ModelState
from .stepping.replays import give_up_for_memory
from .users_hooks import users_hook_in


class _Scoring(BaseLoop):
    """Hooks and metrics still get the loader's batches, one by one and in their order."""

    stage: str
    fp16: bool
    evaluator: Any

    def run(self) -> Any:
        runner = self.runner
        self._model = runner.model.module if runner.distributed else runner.model
        self._queue: ShapeQueue | None = None
        self._has_room = True
        stages = f"before_{self.stage}_iter after_{self.stage}_iter"
        self.dataloader.is_for_device = not users_hook_in(runner, stages)
        self._features = FeatureReplays(self._model, runner.cfg.get("cuda_graphs", True))
        try:
            return super().run()
        finally:
            # Training needs the memory back.
            self._features.release()
            self._queue = None

    @torch.no_grad()
    def run_iter(self, idx: int, data_batch: Any) -> None:
        if not idx:
            self._queue = self._new_queue()
        if self._queue is None:
            with self._features.active():
                super().run_iter(idx, data_batch)
            return
        for job in self._queue.add(self._job_for(idx, data_batch)):
            self._deliver(job)
        if idx + 1 == len(self.dataloader):
            for job in self._queue.finish():
                self._deliver(job)

    def _new_queue(self) -> ShapeQueue | None:
        """None if anything might notice that an image has company."""
        task, model = TASKS.get(self.runner.cfg.get("default_scope")), self._model
        if not (task and task.predicts_apart(model) and self.dataloader.batch_size == 1):
            return None
        state = ModelState(model)
        has_batch_statistics = any(
            each.training or getattr(each, "track_running_stats", True) is False
            for each in state.modules
            if not type(each).__name__.startswith("Instance")
        )
        is_watched = state.hooked_modules() or users_hook_in(
            self.runner, f"before_{self.stage}_iter"
        )
        if has_batch_statistics or is_watched:
            return None
        self._most_pixels = task.most_pixels(model)
        # Here the outputs wait too, and masks are large.
        waiting = 2 * self._most_pixels if self._most_pixels else MOST_WAITING_PIXELS
        return ShapeQueue(self._predict, waiting)

    def _job_for(self, idx: int, batch: Any) -> Job:
        is_usual = sample_count(batch) == 1 and batch.keys() == {"inputs", "data_samples"}
        if not (is_usual and isinstance(image := batch["inputs"][0], Tensor) and image.ndim == 3):
            return Job((idx, batch), shapes=idx)
        original = batch["data_samples"][0].get("ori_shape", image.shape[1:])
        shapes, size = batching_of(self._model, image, original, self._most_pixels)
        pixels = max(image[0].numel(), original[0] * original[1] if self._most_pixels else 0)
        return Job((idx, batch), shapes, size if self._has_room else 1, pixels)

    def _predict(self, jobs: list[Job]) -> None:
        batches = [job.content[1] for job in jobs]
        joined = batches[0]
        if len(jobs) > 1:
            joined = {key: [each[key][0] for each in batches] for key in joined}
        try:
            with autocast(enabled=self.fp16), self._features.active():
                outputs = getattr(self.runner.model, f"{self.stage}_step")(joined)
        except torch.cuda.OutOfMemoryError:
            if not (give_up_for_memory() or len(jobs) > 1):
                raise
        else:
            for at, job in enumerate(jobs):
                job.outcome = outputs[at : at + 1] if len(jobs) > 1 else outputs
            return
        self._has_room = False
        for job in jobs:
            self._predict([job])

    def _deliver(self, job: Job) -> None:
        (idx, batch), call = job.content, self.runner.call_hook
        call(f"before_{self.stage}_iter", batch_idx=idx, data_batch=batch)
        self.evaluator.process(data_samples=job.outcome, data_batch=batch)
        call(f"after_{self.stage}_iter", batch_idx=idx, data_batch=batch, outputs=job.outcome)


class ValidationLoop(_Scoring, ValLoop):
    stage = "val"


class TestingLoop(_Scoring, TestLoop):
    stage = "test"
