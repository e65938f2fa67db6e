"""What a user can ask of a config."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any


class Purpose(Enum):
    """What a config is prepared for. The value has the splits of the data that must exist."""

    # The model alone, with no weights.
    BUILD = "build", ()
    PREDICT = "predict", ()
    CHECK_DATA = "check-data", ("train", "val")
    TEST = "test", ("test",)
    TRAIN = "train", ("train", "val")
    # These two train from the first step, in folders of their own. Other processes train for
    # a comparison, so its config must not depend on this machine.
    VERIFY = "verify", ("train",)
    COMPARE = "compare", ("train", "val")

    @property
    def splits(self) -> tuple[str, ...]:
        return self.value[1]

    @property
    def trains(self) -> bool:
        return "train" in self.splits and self is not Purpose.CHECK_DATA


@dataclass(frozen=True)
class Options:
    """Each field is the command-line flag of its name."""

    purpose: Purpose
    row: str | None = None
    cfg_options: Mapping[str, Any] = field(default_factory=dict)
    activation: str | None = None
    neck_and_head: bool = False
    data_root: str | None = None
    work_dir: str | None = None
    launcher: str = "none"
    # None leaves it to the config.
    amp: bool | None = None
    no_validate: bool = False
    no_graphs: bool = False
    auto_scale_lr: bool = False
    ema: bool = False
    patience: int | None = None
    pretrained: str | None = None
    # A checkpoint, or "auto" for the latest in the work folder.
    resume: str | None = None
    # The trained model, to test or to predict with.
    checkpoint: str | None = None
    tta: bool = False
    split: str | None = None
    epochs: int | None = None
    batch_size: int | None = None
    lr: float | None = None
    image_size: int | None = None
    seed: int | None = None
