"""One object for each task. Code outside this package asks it, and never which task it is."""

from mmengine.config import Config

from ..errors import InputError
from .base import Task
from .classification.task import Classification
from .detection.task import Detection
from .segmentation.task import Segmentation

TASKS = {task.scope: task for task in (Detection(), Segmentation(), Classification())}
USUAL_METRICS = [name for task in TASKS.values() for name in task.usual_metrics]


def task_of(cfg: Config) -> Task:
    scope = cfg.get("default_scope")
    if scope not in TASKS or "model" not in cfg:
        raise InputError(
            f"{cfg.filename} is not a whole config: it needs a model, and a default_scope "
            f"among {', '.join(TASKS)}."
        )
    return TASKS[scope]


def in_per_cent(metric: str, value: float) -> float:
    is_fraction = any(metric.startswith(task.fraction_prefixes) for task in TASKS.values())
    return 100 * value if is_fraction else value
