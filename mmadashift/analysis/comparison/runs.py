"""The runs of a comparison, each with a folder and a whole config of its own."""

import copy
import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mmengine.config import Config

from ...checkpoints.work_dir import latest_checkpoint
from ...engine.hooks.curves import Curves, read_curves
from ...errors import InputError
from ...files import replacing


@dataclass
class Run:
    row: str
    seed: int
    folder: Path
    cfg: Config
    _is_finished = False

    def __str__(self) -> str:
        return f"{self.row}, seed {self.seed}"

    @property
    def config_file(self) -> Path:
        # mmengine writes its own copy under the same name, into the folder above.
        return self.folder / "planned" / "config.py"

    @property
    def log_file(self) -> Path:
        return self.folder / "output.log"

    @cached_property
    def config_text(self) -> str:
        return self.cfg.pretty_text

    def curves(self) -> Curves:
        return read_curves(self.folder)

    def share_done(self) -> float:
        """A finished run's file is not read again."""
        if self._is_finished:
            return 1
        curves = self.curves()
        self._is_finished = curves.is_finished
        return curves.share_done

    def write_config(self) -> None:
        with replacing(self.config_file) as partial:
            partial.write_text(self.config_text, encoding="utf-8")

    def require_same_settings(self) -> None:
        """What the folder holds is continued and reported, so it must be this very run."""
        if not latest_checkpoint(self.folder) and not self.curves().is_finished:
            return
        if not self.config_file.is_file():
            raise InputError(
                f"{self.folder} holds a run that compare did not start. Choose another --work-dir."
            )
        before = self.config_file.read_text("utf-8").splitlines()
        lines = difflib.ndiff(before, self.config_text.splitlines())
        if changed := [line for line in lines if line.startswith(("-", "+"))]:
            raise InputError(
                f"{self.folder} holds a run with other settings:\n"
                + "\n".join(changed[:6])
                + "\nRepeat the earlier options, or choose another --work-dir."
            )


def plan_runs(rows: Mapping[str, Config], seeds: int, work_dir: Path) -> list[Run]:
    """Seed by seed, so that an interrupted comparison has whole pairs."""
    runs = []
    for offset in range(seeds):
        for name, row in rows.items():
            cfg = copy.deepcopy(row)
            seed = (cfg.get("randomness", {}).get("seed") or 0) + offset
            cfg.merge_from_dict({"randomness.seed": seed})
            cfg.custom_hooks = [*(cfg.get("custom_hooks") or []), dict(type="CurveHook")]
            cfg.pop("work_dir", None)
            # The first seed lies where `train --row` puts it, and where other lists look for it.
            folder = re.sub(r"[^\w.+-]|^\.", "_", name) + f".seed{seed}" * bool(offset)
            runs.append(Run(name, seed, work_dir / folder, cfg))
    owners: dict[str, Run] = {}
    for run in runs:
        if (other := owners.setdefault(run.folder.name.casefold(), run)) is not run:
            raise InputError(f"The rows {other.row} and {run.row} would share {run.folder}.")
    return runs
