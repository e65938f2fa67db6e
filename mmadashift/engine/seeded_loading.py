"""Gives each training batch a seed of its own, whichever process loads it and whenever.

So the number of workers changes nothing, and a resumed run skips indices instead of samples.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from mmengine.dist import get_rank
from torch.utils.data import DataLoader

from ..datasets.random_state import seed_host

# What a seed is for, so that no two uses share one.
LOADING, STEPPING = range(2)


def derive_seed(run_seed: int, purpose: int, *position: int) -> int:
    sequence = np.random.SeedSequence(run_seed, spawn_key=(purpose, get_rank(), *position))
    return int(sequence.generate_state(1, np.uint64)[0])


class _Batch(list[Any]):
    seed: int


class _Fetch:
    """Torch's loaders hand a whole batch's indices to a data set's `__getitems__`."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __call__(self, indices: Sequence[Any]) -> list[Any]:
        if isinstance(indices, _Batch):
            seed_host(indices.seed)
        return [self.dataset[index] for index in indices]


class SeededBatches:
    """Wraps a loader's batch sampler. It is empty until `position` is called."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self.batches: Any = loader.batch_sampler
        self.sampler = getattr(self.batches, "sampler", None)
        self.batch_size = getattr(self.batches, "batch_size", None)
        self._position: tuple[int, int | None, int] | None = None
        # In place, since hooks reach into the loader and its data set.
        vars(loader)["batch_sampler"] = self
        vars(loader.dataset)["__getitems__"] = _Fetch(loader.dataset)

    def position(self, run_seed: int, epoch: int | None, skipped: int) -> None:
        """Have the next iteration start after `skipped` batches. With no epoch it never ends."""
        self._position = run_seed, epoch, skipped

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[_Batch]:
        if self._position is None:
            return
        run_seed, epoch, skipped = self._position
        numbered = enumerate(self._endless() if epoch is None else self.batches)
        for number, indices in itertools.islice(numbered, skipped, None):
            batch = _Batch(indices)
            batch.seed = derive_seed(run_seed, LOADING, epoch or 0, number)
            yield batch

    def _endless(self) -> Iterator[Sequence[Any]]:
        for epoch in itertools.count():
            if hasattr(self.sampler, "set_epoch"):
                self.sampler.set_epoch(epoch)  # type: ignore[union-attr]
            yield from self.batches
