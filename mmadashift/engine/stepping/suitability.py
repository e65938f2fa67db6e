"""Decides whether a run can take our step, and whether that step can be replayed."""

from typing import Any

from mmengine.model import BaseModel, MMDistributedDataParallel
from mmengine.optim import AmpOptimWrapper, OptimWrapper
from torch import nn

from ...known_code import inherits, is_users_own
from ...tasks import TASKS
from ...tasks.batched import require
from ..optimizers.fused import has_sparse_gradients
from ..precision import BFloat16OptimWrapper

ORDINARY_WRAPPERS = (OptimWrapper, BFloat16OptimWrapper, AmpOptimWrapper)


def require_ordinary_run(runner: Any, model: nn.Module) -> None:
    """Raise NoBatchedLoss unless the run takes mmengine's usual step. `model` is unwrapped."""
    outer, wrapper, parameters = runner.model, type(runner.optim_wrapper), list(model.parameters())
    require(runner.cfg.get("batched_loss", True), "batched_loss is off")
    require(runner.cfg.get("default_scope") in TASKS, "the config is for another library")
    require(inherits(model, BaseModel, "train_step"), "the model has its own train_step")
    require(wrapper in ORDINARY_WRAPPERS, f"the optimiser is wrapped in {wrapper.__name__}")
    if outer is not model:
        kind = type(outer)
        require(kind is MMDistributedDataParallel, f"the model is wrapped in {kind.__name__}")
        require(not outer.find_unused_parameters, "find_unused_parameters is on")
    require(any(each.requires_grad for each in parameters), "no parameter learns")
    kinds = {(each.dtype, each.device) for each in parameters}
    require(len(kinds) == 1, "the parameters differ in type or device")
    require(not has_sparse_gradients(model), "the model has sparse gradients")


def reason_against_graphs(runner: Any, model: nn.Module) -> str:
    """Empty if there is none."""
    if not runner.cfg.get("cuda_graphs", True):
        return "they are turned off"
    if runner.cfg.get("compile") not in (None, False):
        return "the model is compiled"
    # A check repeats a step on one rank alone, so a collective in it would hang.
    for kind in map(type, model.modules() if runner.world_size > 1 else ()):
        if "Sync" in kind.__name__:
            return "SyncBN spans the ranks"
        if is_users_own(kind):
            return f"{kind.__name__} might talk to other ranks"
    return ""
