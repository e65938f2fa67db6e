"""Fits the number of a loader's workers to the cores that each rank may use."""

import math
import os
import shutil
import socket
from pathlib import Path

from mmengine.dist import all_gather_object

# A card is fed long before that, and each worker takes memory.
_MOST_WORKERS = 16
# The step and the pinning thread each need one.
_CORES_LEFT = 2
# A worker holds two or three batches there, and Docker gives only 64 MB by default.
_SHARED_BYTES_PER_WORKER = 2**28
_QUOTA, _SHARED_MEMORY = Path("/sys/fs/cgroup/cpu.max"), Path("/dev/shm")


class WorkerBudget:
    """Make it on every rank at the same time."""

    def __init__(self, has_card: bool) -> None:
        is_bound = hasattr(os, "sched_getaffinity")
        own = os.sched_getaffinity(0) if is_bound else set(range(os.cpu_count() or 1))
        host = socket.gethostname()
        neighbours = [cores for name, cores in all_gather_object((host, own)) if name == host]
        # Slurm gives each rank cores of its own, and torchrun gives them all the same.
        share = len(own) / sum(not own.isdisjoint(each) for each in neighbours)
        self.cores = max(1, int(min(share, _container_cores() / len(neighbours))))
        room = shutil.disk_usage(_SHARED_MEMORY).free if _SHARED_MEMORY.is_dir() else 0
        fitting = room // (_SHARED_BYTES_PER_WORKER * len(neighbours))
        # Without a card, the model needs the cores.
        self._wanted = min(self.cores - _CORES_LEFT, fitting, _MOST_WORKERS) if has_card else 0

    def workers_for(self, configured: int) -> int:
        """A config that loads in the main process keeps doing so."""
        return configured and max(min(configured, self.cores), self._wanted)


def _container_cores() -> float:
    quota, period = _QUOTA.read_text().split() if _QUOTA.is_file() else ("max", "")
    return math.inf if quota == "max" else int(quota) / int(period)
