"""mmengine's runner, with checked data and checkpoints, exact resume and a scaled rate."""

import copy
import logging
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import is_distributed, is_main_process
from mmengine.hooks import LoggerHook
from mmengine.logging import MMLogger
from mmengine.model import BaseTTAModel, MMDistributedDataParallel, revert_sync_batchnorm
from mmengine.optim import OptimWrapperDict
from mmengine.runner import (
    BaseLoop,
    EpochBasedTrainLoop,
    IterBasedTrainLoop,
    Runner,
    TestLoop,
    ValLoop,
)
from torch import nn
from torch.utils.data import DataLoader

from ..activations.record import FORMAT_VERSION
from ..activations.sites.site import sites_in
from ..checkpoints.class_rows import keep_known_classes
from ..checkpoints.loading import as_whole_model, backbone_of, load_model, pretrained_step
from ..checkpoints.lock import sole_run_in
from ..checkpoints.reading import read_checkpoint
from ..checkpoints.work_dir import RESUME_ADVICE, resume_point
from ..config_parts import type_name
from ..datasets.earlier_runs import earlier_run
from ..datasets.fingerprints import ImageFiles, ImageSet
from ..datasets.quick_transforms import speed_up
from ..datasets.run_split import image_paths, split_record, without_images
from ..datasets.stand_ins import use_checked_types
from ..description.checking import check
from ..description.reading import saved_classes
from ..description.writing import describe
from ..errors import InputError
from ..files import free_name, replacing, write_text
from ..version import __version__
from .allocator import keep_freed_memory
from .determinism import prepare_strict_mode
from .fp32_parts import guard_narrow_maps, keep_in_fp32
from .hooks.activation_log import ActivationLogHook
from .hooks.checkpoint import PlainContentHook
from .hooks.curves import CurveHook
from .hooks.empty_scores import EmptyScoresHook
from .hooks.finite_loss import FiniteLossHook, require_finite_weights
from .hooks.frozen_activations import FrozenActivationHook
from .hooks.late_buffers import LateBuffersHook
from .hooks.losses import LossReaderHook
from .hooks.pwlu_warmup import PWLUWarmUpHook
from .hooks.repeatability import OwedValidationHook, RepeatabilityHook
from .hooks.single_samples import SingleSampleHook
from .hooks.summary import SummaryHook, activation_of
from .hooks.trial_validation import TrialValidationHook
from .hooks.written_groups import WrittenGroupsHook
from .launchers import join_processes
from .layout import make_channels_last
from .loading.loader import PackingLoader
from .loading.workers import WorkerBudget
from .loops import EpochLoop, StepLoop
from .optimizers.fused import guard_fused_steps, with_fused_optimizer
from .optimizers.groups import MergedGroups, can_merge
from .optimizers.weight_decay import exempt_activations
from .precision import with_precision
from .rates import has_rates_by_group, images_per_step, scale_rates, wrappers_of
from .resuming import Resumption, optimizer_name
from .schedule import schedule_for
from .scoring_loops import TestingLoop, ValidationLoop
from .terminal import make_brief

logger = logging.getLogger("mmadashift")
_TRAINING_HOOKS = (
    LossReaderHook,
    FiniteLossHook,
    PWLUWarmUpHook,
    FrozenActivationHook,
    SingleSampleHook,
    TrialValidationHook,
    CurveHook,
    LateBuffersHook,
)
_OUR_HOOKS = dict(
    RuntimeInfoHook="LossReaderHook",
    CheckpointHook="SafeCheckpointHook",
    LoggerHook="FirstRankLoggerHook",
)
_OUR_LOOPS = {
    EpochBasedTrainLoop: EpochLoop,
    IterBasedTrainLoop: StepLoop,
    ValLoop: ValidationLoop,
    TestLoop: TestingLoop,
}


def _with_our_loop(loop: dict[str, Any]) -> dict[str, Any]:
    """Put our loop in the place of a stock one. Any other type stays."""
    for stock, ours in _OUR_LOOPS.items():
        if loop.get("type") in (stock, stock.__name__):
            return {**loop, "type": ours}
    return loop


class AdaShiftRunner(Runner):
    _resume: bool
    _load_from: str | None
    _train_dataloader: Any
    _val_dataloader: Any
    _test_dataloader: Any
    _starts_training = False
    _repeatability: RepeatabilityHook | None = None
    _rate_factor = 1.0
    _description: dict[str, Any] | None = None
    # Why there is none.
    _undescribed = ""
    # These are set when training starts.
    rate_in_words = ""
    resumption: Resumption | None = None
    merged_groups: MergedGroups | None = None
    saved_config: Path | None = None
    needs_config_to_predict = True

    @classmethod
    def from_cfg(cls, cfg: Any) -> "AdaShiftRunner":
        cfg = copy.deepcopy(cfg if isinstance(cfg, Config) else Config(cfg))
        use_checked_types(cfg)
        notes = cfg.pop("notes_for_log", [])
        description = describe(cfg)
        runner = super().from_cfg(cfg)
        runner._description = description
        for hook in (SummaryHook(), EmptyScoresHook(), PlainContentHook()):
            runner.register_hook(hook)
        for note in notes:
            logger.info(note)
        return runner

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        built = super().build_logger(*args, **kwargs)
        # Our commands set it. It must not reach the saved config, which a stock script may run.
        if self.cfg.pop("brief_terminal", False):
            make_brief(built)
        return built

    def dump_config(self) -> None:
        """Do nothing, since only a training run that does start saves its config."""

    def load_or_resume(self) -> None:
        super().load_or_resume()
        if isinstance(self._train_loop, BaseLoop):
            # With the seed, even one that was drawn or resumed, the saved file repeats the run.
            self.cfg.merge_from_dict({"randomness.seed": int(self.seed)})
            name = Path(self.cfg.filename or "config").with_suffix(".py").name
            if is_main_process():
                self.saved_config = free_name(Path(self.work_dir, name))
                write_text(self.saved_config, self.cfg.pretty_text)

    def setup_env(self, env_cfg: dict[str, Any]) -> None:
        if self.cfg.get("randomness", {}).get("deterministic"):
            prepare_strict_mode()
        if get_device() == "cpu":
            keep_freed_memory()
        if self.distributed and not is_distributed():
            join_processes(self.launcher, env_cfg.get("dist_cfg", {}))
        super().setup_env(env_cfg)
        self._worker_budget = WorkerBudget(has_card=get_device() == "cuda")

    def wrap_model(self, model_wrapper_cfg: dict[str, Any] | None, model: nn.Module) -> nn.Module:
        keep_in_fp32(model)
        if get_device() == "cpu" and self.cfg.get("mixed_precision") is True:
            guard_narrow_maps(model)
        if hasattr(preprocessor := getattr(model, "data_preprocessor", None), "_non_blocking"):
            preprocessor._non_blocking = True  # type: ignore[union-attr]
        if self.cfg.get("channels_last"):
            make_channels_last(model, get_device())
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

    def _packing_loader(self, dataloader: Any) -> PackingLoader:
        has_own_seeds = self._randomness_cfg.get("diff_rank_seed", False)
        loader = PackingLoader(self.build_dataloader(dataloader, self.seed, has_own_seeds))
        speed_up(loader.dataset)
        if isinstance(dataloader, dict) and self.cfg.get("fit_workers", True):
            loader.num_workers = self._worker_budget.workers_for(loader.num_workers)
        return loader

    def _scoring_loader(self, dataloader: dict[str, Any]) -> PackingLoader:
        dataset = without_images(dataloader.get("dataset"), self._trained_images())
        return self._packing_loader({**dataloader, "dataset": dataset})

    def _trained_images(self) -> ImageSet | None:
        if isinstance(self._train_loop, BaseLoop):
            paths = image_paths(self.train_dataloader.dataset)
            return None if self._keeps_copies else ImageFiles(paths)
        known = earlier_run(self._load_from).trained if self._load_from else None
        return known if known and known.prints else None

    @cached_property
    def _keeps_copies(self) -> bool:
        """A resumed run's scores must compare with its earlier ones."""
        return bool(self.resumption and earlier_run(self.resumption.source).keeps_copies)

    @cached_property
    def _split_record(self) -> dict[str, Any]:
        validation = getattr(getattr(self._val_loop, "dataloader", None), "dataset", None)
        return split_record(self.train_dataloader.dataset, validation, self._keeps_copies)

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        wanted = with_precision(optim_wrapper, self.cfg.get("mixed_precision"))
        built = super().build_optim_wrapper(with_fused_optimizer(wanted, self.model))
        for wrapper in wrappers_of(built):
            exempt_activations(wrapper.optimizer, self.model)
        # A resumed run comes here again, with what has been built.
        if built is not optim_wrapper and not isinstance(built, OptimWrapperDict):
            guard_fused_steps(built.optimizer)
            if can_merge(built.optimizer) and not has_rates_by_group(self.param_schedulers):
                self.merged_groups = MergedGroups(built.optimizer)
                self.register_hook(WrittenGroupsHook(self.merged_groups))
        return built

    def scale_lr(self, optim_wrapper: Any, auto_scale_lr: dict[str, Any] | None = None) -> None:
        batch = images_per_step(self)
        self._rate_factor, self.rate_in_words = scale_rates(
            optim_wrapper, auto_scale_lr or {}, batch, self.cfg.get("param_scheduler")
        )

    def build_param_scheduler(self, scheduler: Any) -> Any:
        stretch = self.resumption.stretch if self.resumption else 1
        fitted = schedule_for(self, scheduler, self._rate_factor, stretch)
        if scheduler == self.cfg.get("param_scheduler"):
            # For the reader of the saved config. A run from that file derives it again.
            self.cfg.param_scheduler_as_run = copy.deepcopy(fitted)
        return super().build_param_scheduler(fitted)

    def register_hook(self, hook: Any, priority: Any = None) -> None:
        if isinstance(hook, dict) and type_name(hook) in _OUR_HOOKS:
            hook = {**hook, "type": _OUR_HOOKS[type_name(hook)]}
        super().register_hook(hook, priority)

    def build_train_loop(self, loop: Any) -> Any:
        if not isinstance(loop, dict):
            return super().build_train_loop(loop)
        self._train_dataloader = loader = self._packing_loader(self._train_dataloader)
        if not len(loader) and "Infinite" not in type(loader.sampler).__name__:
            raise InputError(
                f"The {len(loader.dataset)} training images do not fill one batch, and drop_last "  # type: ignore[arg-type]
                "leaves no step to take. Lower --batch-size."
            )
        self._repeatability = RepeatabilityHook(loader, self.seed)
        for hook in (self._repeatability, OwedValidationHook(self._repeatability)):
            self.register_hook(hook)
        if "type" not in loop and "by_epoch" in loop:
            loop = dict(loop)
            loop["type"] = EpochBasedTrainLoop if loop.pop("by_epoch") else IterBasedTrainLoop
        return super().build_train_loop(_with_our_loop(loop))

    def build_val_loop(self, loop: Any) -> Any:
        if isinstance(loop, dict) and isinstance(self._val_dataloader, dict):
            self._val_dataloader = self._scoring_loader(self._val_dataloader)
            loop = _with_our_loop({"type": ValLoop, **loop})
        return super().build_val_loop(loop)

    def build_test_loop(self, loop: Any) -> Any:
        if isinstance(loop, dict) and isinstance(self._test_dataloader, dict):
            self._test_dataloader = self._scoring_loader(self._test_dataloader)
            loop = _with_our_loop({"type": TestLoop, **loop})
        return super().build_test_loop(loop)

    def train(self) -> nn.Module:
        with sole_run_in(Path(self.work_dir)):
            try:
                self._prepare_training()
                return super().train()
            finally:
                self._release_workers()

    def test(self) -> dict[str, Any]:
        try:
            return super().test()
        finally:
            self._release_workers()

    def _prepare_training(self) -> None:
        # A stock script has not settled this beforehand.
        source = resume_point(Path(self.work_dir), self._resume, self._load_from)
        self._resume, self._load_from = bool(source), source or self._load_from
        self._starts_training = not self._resume
        for kind in _TRAINING_HOOKS:
            if not any(isinstance(hook, kind) for hook in self.hooks):
                self.register_hook(kind())
        loggers = [hook for hook in self.hooks if isinstance(hook, LoggerHook)]
        if loggers and not any(isinstance(hook, ActivationLogHook) for hook in self.hooks):
            self.register_hook(ActivationLogHook(loggers[0].interval))
        self.resumption = Resumption(self, source) if source else None
        self._check_description()

    def _check_description(self) -> None:
        try:
            self.needs_config_to_predict = bool(check(self._description))
        except InputError as error:
            self._description, self._undescribed = None, str(error)
            logger.info(f"This run's checkpoints will need its config: {error}.")

    def _maybe_compile(self, target: str) -> None:
        """Compile the model's training pass alone.

        mmengine compiles the optimiser's step too, and torch's compiler fails on the ConfigDicts
        that mmengine makes of the parameter groups.
        """
        if (options := self.cfg.get("compile")) not in (None, False):
            model = self._bare_model()
            eager = model.forward
            compiled = torch.compile(eager, **({} if options is True else options))
            model.forward = lambda *a, **k: (compiled if model.training else eager)(*a, **k)
            logger.info("The model is compiled, so the first steps are slow.")

    def _release_workers(self) -> None:
        """Left to the garbage collector, each loader worker takes seconds to stop."""
        for loop in (self._train_loop, self._val_loop, self._test_loop):
            if isinstance(loop, BaseLoop):
                loop.__dict__.pop("dataloader_iterator", None)
                loop.dataloader._iterator = None

    def _init_model_weights(self) -> None:
        backbone: Any = backbone_of(self._bare_model())
        if self._load_from and backbone and sites_in(backbone) and pretrained_step(vars(backbone)):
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
        for reader in (hook for hook in self.hooks if isinstance(hook, LossReaderHook)):
            reader.read(self)
        require_finite_weights(self._bare_model())
        meta = dict(epoch=self.epoch + by_epoch, iter=self.iter + (not by_epoch)) | (meta or {})
        activation = str(activation_of(self.cfg.get("model", {})))
        meta["mmadashift"] = dict(format=FORMAT_VERSION, version=__version__, act_cfg=activation)
        if self._description:
            meta["mmadashift"]["description"] = self._description
        elif self._undescribed:
            meta["mmadashift"]["undescribed"] = self._undescribed
        if chosen := self.cfg.get("chosen"):
            meta["mmadashift"]["chosen"] = dict(chosen)
        if (norms_learn := self._norms_learn()) is not None:
            meta["mmadashift"]["norms_learn"] = norms_learn
        if self._repeatability:
            meta["mmadashift"] |= self._run_settings()
            if is_main_process():
                meta["mmadashift"]["split"] = self._split_record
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
        if self.resumption and self.resumption.checkpoint:
            checkpoint = self.resumption.fitted_checkpoint(self._norms_learn())
        else:
            checkpoint = read_checkpoint(filename, map_location)
        # On resume mmengine would run this text as Python.
        checkpoint["meta"].pop("config", None)
        checkpoint["state_dict"] = as_whole_model(self._bare_model(), checkpoint["state_dict"])
        trained = strict or not self._starts_training
        if not trained:
            meta = checkpoint["meta"]
            # The zoo's older files have CLASSES.
            known = saved_classes(meta) or meta.get("CLASSES") or ()
            wanted = getattr(self.train_dataloader.dataset, "metainfo", {}).get("classes") or ()
            keep_known_classes(self._bare_model(), checkpoint["state_dict"], known, wanted)
        # A hook that loads the weights into a copy of the model would log the match twice.
        logger.addFilter(is_warning := lambda record: record.levelno > logging.INFO)
        try:
            self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        finally:
            logger.removeFilter(is_warning)
        load_model(self._bare_model(), checkpoint["state_dict"], filename, trained=trained)
        if self._resume and self._repeatability:
            self._repeatability.restore_state(self, checkpoint["meta"].get("mmadashift", {}))
        self._has_loaded = True
        return checkpoint

    def _run_settings(self) -> dict[str, Any]:
        """What a resumed run needs beside mmengine's state, to tell what has changed."""
        batch = images_per_step(self)
        return dict(
            batch=batch,
            first_batch=self.resumption.first_batch if self.resumption else batch,
            by_step=isinstance(self.train_loop, IterBasedTrainLoop),
            optimizer=optimizer_name(self),
        )

    def _norms_learn(self) -> bool | None:
        """Whether a norm of our backbone learns. None for any other backbone."""
        sites = [each.site for each in sites_in(self._bare_model()) if each.site.stage is not None]
        return not all(site.has_frozen_norm for site in sites) if sites else None

    def _bare_model(self) -> nn.Module:
        model = self.model.module if self.distributed else self.model
        return model.module if isinstance(model, BaseTTAModel) else model
