"""The one way from a config and a user's options to a config that is ready to run."""

import copy
from typing import NamedTuple

from mmengine.config import Config
from mmengine.registry import init_default_scope

from ..tasks import task_of
from ..tasks.base import Task
from .activation import apply_activation
from .classes import adopt_classes, fit_to_crowds
from .comparison_lists import select_row
from .data import keep_split, place_data
from .inheritance import follow_validation
from .options import Options
from .overrides import apply_overrides
from .pixel_range import set_pixel_range
from .running import enable_tta, place_run, set_precision, set_schedule, use_our_runner
from .settings import apply_settings, fit_length_to_data, follow_length, set_image_size, set_speed
from .start import Start, choose_start, fit_backbone, keep_trained_answers
from .unknown_options import naming_unknown_options


class Prepared(NamedTuple):
    cfg: Config
    task: Task
    start: Start


def prepare(cfg: Config, options: Options, opened: Start | None = None) -> Prepared:
    """Change a copy of `cfg`, and make its task's library the default scope.

    `opened` is the trained checkpoint, if it has been read already.
    """
    written, cfg = cfg, copy.deepcopy(cfg)
    row = select_row(cfg, options.row)
    apply_overrides(cfg, options.cfg_options)
    task = task_of(cfg)
    init_default_scope(task.scope)
    with naming_unknown_options(cfg):
        use_our_runner(cfg)
        follow_validation(cfg, options, written)
        has_new_activation = apply_activation(cfg, options, row)
        place_run(cfg, options)
        set_schedule(cfg, options)
        apply_settings(cfg, options)
        follow_length(cfg, options, written, row)
        set_precision(cfg, options)
        set_speed(cfg, options, written)
        place_data(cfg, options, task)
        start = choose_start(cfg, options, task, opened)
        keep_split(cfg, options, start)
        fit_length_to_data(cfg, options, written, start)
        adopt_classes(cfg, options, task, start)
        fit_to_crowds(cfg, options, task, start)
        set_image_size(cfg, options, task, start)
        fit_backbone(cfg, options, start, has_new_activation)
        keep_trained_answers(cfg, options, written, row, start)
        set_pixel_range(cfg, options, start)
        enable_tta(cfg, options)
    return Prepared(cfg, task, start)
