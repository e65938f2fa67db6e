"""mmengine's runner, with checked checkpoints and a learning rate that follows the batch."""

from typing import Any

import torch
from mmengine.device import get_device
from mmengine.dist import is_distributed
from mmengine.model import BaseTTAModel, MMDistributedDataParallel, revert_sync_batchnorm
from mmengine.optim import OptimWrapperDict
from mmengine.runner import Runner, find_latest_checkpoint
from torch import nn
from torch.utils.data import DataLoader

from ..checkpoints.loading import as_whole_model, load_model
from ..checkpoints.reading import read_checkpoint
from ..errors import InputError
from .allocator import keep_freed_memory
from .determinism import prepare_strict_mode
from .finite_loss import FiniteLossHook
from .pwlu_warmup import PWLUWarmUpHook
from .weight_decay import exempt_activations


class AdaShiftRunner(Runner):
    _starts_training = False

    def setup_env(self, env_cfg: dict[str, Any]) -> None:
        if self.cfg.get("randomness", {}).get("deterministic"):
            prepare_strict_mode()
        if get_device() == "cpu":
            keep_freed_memory()
        if self.launcher == "pytorch" and get_device() == "cpu" and not is_distributed():
            # mmengine would select a CUDA device first.
            torch.distributed.init_process_group("gloo")
        super().setup_env(env_cfg)

    def wrap_model(self, model_wrapper_cfg: dict[str, Any] | None, model: nn.Module) -> nn.Module:
        if not self.distributed or get_device() != "cpu":
            return super().wrap_model(model_wrapper_cfg, model)
        # SyncBN and device ids exist only on accelerators.
        return MMDistributedDataParallel(
            revert_sync_batchnorm(model),
            broadcast_buffers=False,
            find_unused_parameters=self.cfg.get("find_unused_parameters", False),
        )

    @staticmethod
    def build_dataloader(dataloader: Any, *args: Any, **kwargs: Any) -> DataLoader[Any]:
        if isinstance(dataloader, dict) and not dataloader.get("num_workers"):
            dataloader = {**dataloader, "persistent_workers": False}
        return Runner.build_dataloader(dataloader, *args, **kwargs)

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        built = super().build_optim_wrapper(optim_wrapper)
        for wrapper in built.values() if isinstance(built, OptimWrapperDict) else [built]:
            exempt_activations(wrapper.optimizer, self.model)
        return built

    def scale_lr(self, optim_wrapper: Any, auto_scale_lr: dict[str, Any] | None = None) -> None:
        """Scale linearly. Unlike mmengine, count accumulated steps and log the resulting rate."""
        auto_scale_lr = auto_scale_lr or {}
        if isinstance(optim_wrapper, OptimWrapperDict) or not auto_scale_lr.get("enable"):
            super().scale_lr(optim_wrapper, auto_scale_lr)
            return
        if "base_batch_size" not in auto_scale_lr:
            raise InputError("Scaling the learning rate needs auto_scale_lr.base_batch_size.")
        loader = self.train_dataloader
        per_device = loader.batch_size or loader.batch_sampler.batch_size
        batch = per_device * self.world_size * optim_wrapper._accumulative_counts
        ratio = batch / auto_scale_lr["base_batch_size"]
        for group in optim_wrapper.param_groups:
            group["lr"] *= ratio
        rate = optim_wrapper.optimizer.defaults["lr"]
        self.logger.info(
            f"Learning rate {rate * ratio:g} for batch size {batch} "
            f"(scaled from {rate:g} for batch size {auto_scale_lr['base_batch_size']})."
        )

    def train(self) -> nn.Module:
        self._starts_training = not self._resume
        self.register_hook(FiniteLossHook())
        self.register_hook(PWLUWarmUpHook())
        return super().train()

    def _init_model_weights(self) -> None:
        backbone: Any = getattr(self._bare_model(), "backbone", None)
        resumes = self._resume and find_latest_checkpoint(self.work_dir)
        if hasattr(backbone, "activation_sites") and (self._load_from or resumes):
            # The checkpoint replaces the starting weights, so do not fetch them.
            backbone.init_cfg = None
        super()._init_model_weights()

    def load_checkpoint(
        self, filename: str, map_location: Any = "cpu", strict: bool = False
    ) -> dict[str, Any]:
        """Load weights: all of them, unless they are the start of a new training run."""
        checkpoint = read_checkpoint(filename, map_location)
        if self._resume and "message_hub" not in checkpoint:
            raise InputError(
                f"{filename} holds no training state to resume. "
                "Start from its weights with --cfg-options load_from=PATH."
            )
        # On resume mmengine would run this text as Python.
        checkpoint.get("meta", {}).pop("config", None)
        checkpoint["state_dict"] = as_whole_model(self._bare_model(), checkpoint["state_dict"])
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        trained = strict or not self._starts_training
        load_model(self._bare_model(), checkpoint["state_dict"], filename, trained=trained)
        self._has_loaded = True
        return checkpoint

    def _bare_model(self) -> nn.Module:
        model = self.model.module if self.distributed else self.model
        return model.module if isinstance(model, BaseTTAModel) else model
