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
from ...config.preparation import Prepared
from ...engine.curves import Curves, read_curves
from ...errors import InputError
from ...files import replacing
from .inputs import Digests


@dataclass
class Run:
    row: str
    seed: int
    folder: Path
    cfg: Config
    # Of the data and the starting weights.
    digests: Mapping[str, str]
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
        return "".join(map(self._digest_line, self.digests)) + self.cfg.pretty_text

    def _digest_line(self, subject: str) -> str:
        return f"# Digest of the {subject}: {self.digests[subject]}\n"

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
        before = self.config_file.read_text("utf-8")
        lines = difflib.ndiff(before.splitlines(), self.config_text.splitlines())
        changed = [line for line in lines if line.startswith(("-", "+"))]
        if settings := [line for line in changed if not line[2:].startswith("# Digest")]:
            raise InputError(
                f"{self.folder} holds a run with other settings:\n"
                + "\n".join(settings[:6])
                + "\nRepeat the earlier options, or choose another --work-dir."
            )
        if others := [name for name in self.digests if self._digest_line(name) not in before]:
            raise InputError(
                f"{self.folder} holds a run with other {' and other '.join(others)}, so its scores "
                "do not hold for what is there now. Choose another --work-dir."
            )


def plan_runs(rows: Mapping[str, Prepared], seeds: int, work_dir: Path) -> list[Run]:
    """Seed by seed, so that an interrupted comparison has whole pairs."""
    runs, reader = [], Digests()
    digests = {name: reader.of(row) for name, row in rows.items()}
    for offset in range(seeds):
        for name, row in rows.items():
            cfg = copy.deepcopy(row.cfg)
            seed = (cfg.get("randomness", {}).get("seed") or 0) + offset
            cfg.merge_from_dict({"randomness.seed": seed})
            cfg.pop("work_dir", None)
            # The first seed lies where `train --row` puts it, and where other lists look for it.
            folder = re.sub(r"[^\w.+-]|^\.", "_", name) + f".seed{seed}" * bool(offset)
            runs.append(Run(name, seed, work_dir / folder, cfg, digests[name]))
    owners: dict[str, Run] = {}
    for run in runs:
        if (other := owners.setdefault(run.folder.name.casefold(), run)) is not run:
            raise InputError(f"The rows {other.row} and {run.row} would share {run.folder}.")
    return runs
