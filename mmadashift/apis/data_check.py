"""Reads a config's data as training would, and draws some of it."""

from pathlib import Path
from typing import Any

import matplotlib
import mmcv
import numpy as np
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from mmengine.registry import DATASETS

from ..config.data import refuse_writing_into
from ..config.preparation import Prepared
from ..datasets.decoding import range_in
from ..datasets.fingerprints import ImageFiles
from ..datasets.run_split import image_paths, without_images
from ..datasets.stand_ins import use_checked_types
from ..datasets.summary import members
from ..files import require_replaceable, writing
from ..tasks.base import Task
from ..tasks.data_summary import describe_data
from ..tasks.results.fonts import font_for
from ..tasks.results.legend import Legend
from .images import read_rgb

_COLUMNS, _ROWS_PER_SPLIT = 4, 2


def check_data(prepared: Prepared, sheet: Path) -> str:
    """Write a sheet of samples with their labels, and return the summary."""
    cfg, task, _ = prepared
    refuse_writing_into(cfg, sheet.parent, has_pictures=True)
    require_replaceable(sheet)
    use_checked_types(cfg)
    datasets: dict[str, Any] = {}
    for split in ("train", "val"):
        if loader := cfg.get(f"{split}_dataloader"):
            trained = ImageFiles(image_paths(datasets["train"])) if datasets else None
            datasets[split] = DATASETS.build(without_images(loader.dataset, trained))
    summary = describe_data(task, cfg, datasets)
    # File names are text, even with dollar signs.
    with matplotlib.rc_context({"text.parse_math": False}), writing(sheet) as partial:
        _draw_sheet(task, datasets).savefig(partial, format="png", dpi=100)
    return summary


def _draw_sheet(task: Task, datasets: dict[str, Any]) -> Figure:
    rows = _ROWS_PER_SPLIT * len(datasets)
    figure = Figure(figsize=(4 * _COLUMNS, 3.3 * rows), layout="constrained")
    panels = figure.subplots(rows, _COLUMNS).reshape(len(datasets), -1)
    legend = None
    for own, (split, whole) in zip(panels, datasets.items(), strict=True):
        dataset = members(whole)[0]
        legend = legend or Legend(dataset.metainfo)
        indices = np.unique(np.linspace(0, len(dataset) - 1, len(own), dtype=int)).tolist()
        for panel in own:
            panel.set_axis_off()
        for panel, index in zip(own, indices, strict=False):
            item = dataset.get_data_info(index)
            # An archive's images have no files.
            path = item.get("img_path")
            image = read_rgb(path, range_in(dataset)) if path else mmcv.bgr2rgb(item["img"])
            picture, caption = task.draw_labels(legend, image, dataset, index)
            panel.imshow(picture)
            title = f"{split}: {Path(path).name[-36:] if path else index}"
            if not (font := font_for(title)):
                title = title.encode("ascii", "replace").decode()
            lettering = FontProperties(fname=font, size=10)
            panel.set_title(f"{title}\n{caption}".strip(), fontproperties=lettering)
    return figure
