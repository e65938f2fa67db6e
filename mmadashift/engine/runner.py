"""mmengine's runner, with checked data and checkpoints, exact resume and a scaled rate."""

import copy
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import is_distributed, is_main_process
from mmengine.hooks import LoggerHook
from mmengine.model import BaseTTAModel, MMDistributedDataParallel, revert_sync_batchnorm
from mmengine.optim import OptimWrapperDict
from mmengine.runner import BaseLoop, Runner
from torch import nn
from torch.utils.data import DataLoader

from ..activations.record import FORMAT_VERSION
from ..checkpoints.loading import as_whole_model, has_our_layers, load_model, pretrained_step
from ..checkpoints.protocol import backbone_of, is_ours
from ..checkpoints.reading import read_checkpoint
from ..checkpoints.work_dir import RESUME_ADVICE, resume_point
from ..datasets.locations import type_name
from ..datasets.stand_ins import use_checked_types
from ..errors import InputError
from ..files import replacing
from ..version import __version__
from .allocator import keep_freed_memory
from .determinism import prepare_strict_mode
from .hooks.activation_log import ActivationLogHook
from .hooks.data_summary import DataSummaryHook
from .hooks.empty_scores import EmptyScoresHook
from .hooks.finite_loss import FiniteLossHook, require_finite_weights
from .hooks.frozen_activations import FrozenActivationHook
from .hooks.pwlu_warmup import PWLUWarmUpHook
from .hooks.repeatability import OwedValidationHook, RepeatabilityHook
from .hooks.single_samples import SingleSampleHook
from .hooks.trial_validation import TrialValidationHook
from .schedule import fit_schedule
from .seeded_loading import SeededBatches
from .weight_decay import exempt_activations

_TRAINING_HOOKS = (
    FiniteLossHook,
    PWLUWarmUpHook,
    FrozenActivationHook,
    SingleSampleHook,
    TrialValidationHook,
)
_OUR_HOOKS = dict(CheckpointHook="SafeCheckpointHook", LoggerHook="FirstRankLoggerHook")


class AdaShiftRunner(Runner):
    _resume: bool
    _load_from: str | None
    _train_dataloader: Any
    _starts_training = False
    _repeatability: RepeatabilityHook | None = None

    @classmethod
    def from_cfg(cls, cfg: Any) -> "AdaShiftRunner":
        cfg = copy.deepcopy(cfg if isinstance(cfg, Config) else Config(cfg))
        use_checked_types(cfg)
        notes = cfg.pop("notes_for_log", [])
        runner = super().from_cfg(cfg)
        for hook in (DataSummaryHook(), EmptyScoresHook()):
            runner.register_hook(hook)
        for note in notes:
            runner.logger.info(note)
        return runner

    def dump_config(self) -> None:
        """A test, or a refused start, must not replace the config of the folder's training run."""
        if not Path(self.work_dir, Path(self.cfg.filename or "").name).is_file():
            super().dump_config()

    def load_or_resume(self) -> None:
        super().load_or_resume()
        if isinstance(self._train_loop, BaseLoop):
            # With the seed, even one that was drawn or resumed, the saved file repeats the run.
            self.cfg.merge_from_dict({"randomness.seed": int(self.seed)})
            super().dump_config()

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
        if self.cfg.get("channels_last"):
            model.to(memory_format=torch.channels_last)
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
        if isinstance(optim_wrapper, OptimWrapperDict):
            super().scale_lr(optim_wrapper, auto_scale_lr)
            return
        if not auto_scale_lr.get("enable"):
            self.logger.info(f"Learning rate {optim_wrapper.optimizer.defaults.get('lr')}.")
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

    def build_param_scheduler(self, scheduler: Any) -> Any:
        written = [scheduler] if isinstance(scheduler, dict) and "type" in scheduler else scheduler
        recipe = self.cfg.get("recipe_length")
        if recipe and isinstance(written, list) and all(isinstance(s, dict) for s in written):
            fitted = fit_schedule(written, recipe, self.max_iters, len(self.train_dataloader))
            if fitted != written:
                self.logger.info(
                    f"The schedule is fitted to this run's {self.max_iters:,} steps: {fitted}"
                )
                scheduler = fitted
        return super().build_param_scheduler(scheduler)

    def register_hook(self, hook: Any, priority: Any = None) -> None:
        if isinstance(hook, dict) and type_name(hook) in _OUR_HOOKS:
            hook = {**hook, "type": _OUR_HOOKS[type_name(hook)]}
        super().register_hook(hook, priority)

    def build_train_loop(self, loop: Any) -> Any:
        if not isinstance(loop, dict):
            return super().build_train_loop(loop)
        has_own_seeds = self._randomness_cfg.get("diff_rank_seed", False)
        loader = self.build_dataloader(self._train_dataloader, self.seed, has_own_seeds)
        if not len(loader) and "Infinite" not in type(loader.sampler).__name__:
            raise InputError(
                f"The {len(loader.dataset)} training images do not fill one batch, and drop_last "  # type: ignore[arg-type]
                "leaves no step to take. Lower --batch-size."
            )
        self._train_dataloader = loader
        self._repeatability = RepeatabilityHook(SeededBatches(loader), self.seed)
        for hook in (self._repeatability, OwedValidationHook(self._repeatability)):
            self.register_hook(hook)
        return super().build_train_loop(loop)

    def train(self) -> nn.Module:
        # A stock script has not settled this beforehand.
        source = resume_point(Path(self.work_dir), self._resume, self._load_from)
        self._resume, self._load_from = bool(source), source or self._load_from
        self._starts_training = not self._resume
        for kind in _TRAINING_HOOKS:
            self.register_hook(kind())
        loggers = [hook for hook in self.hooks if isinstance(hook, LoggerHook)]
        if loggers and not any(isinstance(hook, ActivationLogHook) for hook in self.hooks):
            self.register_hook(ActivationLogHook(loggers[0].interval))
        try:
            return super().train()
        finally:
            self._release_workers()

    def _release_workers(self) -> None:
        """Left to the garbage collector, each loader worker takes seconds to stop."""
        for loop in (self._train_loop, self._val_loop):
            if isinstance(loop, BaseLoop):
                loop.__dict__.pop("dataloader_iterator", None)
                loop.dataloader._iterator = None

    def _init_model_weights(self) -> None:
        backbone: Any = backbone_of(self._bare_model())
        if self._load_from and has_our_layers(backbone) and pretrained_step(vars(backbone)):
            # The checkpoint replaces the starting weights, so do not fetch them.
            backbone.init_cfg = None
        super()._init_model_weights()

    def save_checkpoint(
        self,
        out_dir: str,
        filename: str,
        file_client_args: dict[str, Any] | None = None,
        save_optimizer: bool = True,
        save_param_scheduler: bool = True,
        meta: dict[str, Any] | None = None,
        by_epoch: bool = True,
        backend_args: dict[str, Any] | None = None,
    ) -> None:
        """Write a whole file or none. Call it on every rank."""
        require_finite_weights(self._bare_model())
        meta = dict(epoch=self.epoch + by_epoch, iter=self.iter + (not by_epoch)) | (meta or {})
        model_cfg = self.cfg.get("model", {})
        activation = str(model_cfg.get("swap_cfg") or model_cfg.get("backbone", {}).get("act_cfg"))
        meta["mmadashift"] = dict(format=FORMAT_VERSION, version=__version__, act_cfg=activation)
        if chosen := self.cfg.get("chosen"):
            meta["mmadashift"]["chosen"] = dict(chosen)
        if (norms_learn := self._norms_learn()) is not None:
            meta["mmadashift"]["norms_learn"] = norms_learn
        if save_optimizer and self._repeatability:
            meta["mmadashift"] |= self._repeatability.collect_state(self, meta)
        options = (file_client_args, save_optimizer, save_param_scheduler, meta, by_epoch)
        if "://" in out_dir or file_client_args or backend_args:
            # Object stores write a whole object or none.
            super().save_checkpoint(out_dir, filename, *options, backend_args)
        elif is_main_process():
            with replacing(Path(out_dir, filename), RESUME_ADVICE) as partial:
                super().save_checkpoint(str(partial.parent), partial.name, *options)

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
        had = checkpoint["meta"].get("mmadashift", {}).get("norms_learn")
        if self._resume and None not in (had, has := self._norms_learn()) and had != has:
            raise InputError(
                f"In the run of {filename} BatchNorm {'learns' if had else 'is frozen'}, and in "
                "this config it does otherwise. Resume with the config in that run's folder."
            )
        # On resume mmengine would run this text as Python.
        checkpoint["meta"].pop("config", None)
        checkpoint["state_dict"] = as_whole_model(self._bare_model(), checkpoint["state_dict"])
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        trained = strict or not self._starts_training
        load_model(self._bare_model(), checkpoint["state_dict"], filename, trained=trained)
        if self._resume and self._repeatability:
            self._repeatability.restore_state(self, checkpoint["meta"].get("mmadashift", {}))
        self._has_loaded = True
        return checkpoint

    def _norms_learn(self) -> bool | None:
        """None unless the backbone is ours."""
        if not is_ours(backbone := backbone_of(self._bare_model())):
            return None
        return not all(site.frozen_norm for site in backbone.activation_sites())

    def _bare_model(self) -> nn.Module:
        model = self.model.module if self.distributed else self.model
        return model.module if isinstance(model, BaseTTAModel) else model
