"""A loader that gives each batch a seed of its own, and whose workers pack what they load.

So the number of workers changes nothing, and a resumed run skips indices instead of samples.
"""

import gc
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from mmengine.dataset import default_collate
from mmengine.device import get_device
from mmengine.structures import BaseDataElement
from torch.utils.data import DataLoader

from ...datasets.random_state import seed_host
from ...tasks.batched import Stacker
from ..seeds import LOADING, derive_seed
from .parcels import Parcel, StackedLater, opened, pack

# Below this many bytes, one more copy costs less than handling each image apart.
_SMALL_IMAGE = 2**15


class Position(NamedTuple):
    """Where an iteration starts. With no epoch it never ends."""

    seed: int = 0
    epoch: int | None = 0
    skipped: int = 0


class _Order(list[Any]):
    """The indices of one batch."""

    seed: int
    epoch: int | None


class PackingLoader(DataLoader[Any]):
    """Takes over a built loader. To hooks it still looks like that one, and gives its batches.

    Our loops read `parcels` instead.
    """

    # mmdet's hooks set it to None, to have new workers see a changed pipeline.
    _iterator: Any

    def __init__(self, stock: DataLoader[Any]) -> None:
        vars(self).update(vars(stock))
        # Torch's loaders hand a whole batch's indices to this.
        vars(self.dataset)["__getitems__"] = partial(_fetch, self.dataset)
        self.position = Position()
        self.stacker: Stacker | None = None
        # Its batches then stay in pinned memory, where they cannot be saved to a file.
        self.is_for_device = False
        # The workers go on to the next epoch unasked, up to this one.
        self.last_epoch = 0

    @property
    def index_sampler(self) -> Any:
        return getattr(self.batch_sampler, "sampler", None)

    def __iter__(self) -> Any:
        return map(partial(opened, for_device=self.is_for_device), self.parcels())

    def parcels(self) -> Iterator[Any]:
        """The batches from `position` on. Without workers they are not packed."""
        position = self.position
        if not self.num_workers:
            for order in self._orders(position, last_epoch=0):
                yield self.collate_fn(_fetch(self.dataset, order))
            return
        feed = self._iterator or _Feed(self)
        self._iterator = feed if self.persistent_workers else None
        if feed.ready_for != position:
            feed.start(self._orders(position, self.last_epoch if self.persistent_workers else 0))
        yield from feed.take(position)

    def _orders(self, position: Position, last_epoch: int) -> Iterator[_Order]:
        seed, first, skipped = position
        for epoch in [None] if first is None else range(first, max(first, last_epoch) + 1):
            batches = self._endless() if epoch is None else self._batches_of(epoch, last_epoch > 0)
            for number, indices in itertools.islice(enumerate(batches), skipped, None):
                order = _Order(indices)
                order.seed, order.epoch = derive_seed(seed, LOADING, epoch or 0, number), epoch
                yield order
            skipped = 0

    def _batches_of(self, epoch: int, is_early: bool) -> Any:
        if not is_early:
            return self.batch_sampler
        # All at once, so that hooks find the sampler at the loop's epoch, and at rest.
        self._set_epoch(epoch)
        batches = list(self.batch_sampler or ())
        self._set_epoch(self.position.epoch)
        return batches

    def _endless(self) -> Iterator[Sequence[Any]]:
        for epoch in itertools.count():
            self._set_epoch(epoch)
            yield from self.batch_sampler or ()

    def _set_epoch(self, epoch: int | None) -> None:
        if hasattr(self.index_sampler, "set_epoch"):
            self.index_sampler.set_epoch(epoch)


class _Sent:
    """The workers' batch sampler. It keeps the orders that they have not delivered yet."""

    def __init__(self) -> None:
        self.orders: Iterator[_Order] = iter(())
        self.waiting: deque[_Order] = deque()

    def __iter__(self) -> Iterator[_Order]:
        for order in self.orders:
            self.waiting.append(order)
            yield order


class _Feed:
    """A loader's workers."""

    def __init__(self, loader: PackingLoader) -> None:
        self.ready_for: Position | None = None
        self._sent = _Sent()
        self._workers = DataLoader(
            loader.dataset,
            batch_sampler=self._sent,
            collate_fn=partial(_packed, loader.collate_fn, loader.stacker),
            num_workers=loader.num_workers,
            pin_memory=get_device() == "cuda",
            timeout=loader.timeout,
            worker_init_fn=partial(_start_worker, loader.worker_init_fn),
            multiprocessing_context=loader.multiprocessing_context,
            prefetch_factor=loader.prefetch_factor,
            persistent_workers=loader.persistent_workers,
        )

    def start(self, orders: Iterator[_Order]) -> None:
        self._sent.orders, self._sent.waiting = orders, deque()
        self._parcels = iter(self._workers)

    def take(self, position: Position) -> Iterator[Parcel]:
        """One epoch's parcels. Torch asks for orders ahead, so `waiting` shows where it ends."""
        self.ready_for, waiting = None, self._sent.waiting
        while waiting and waiting[0].epoch == position.epoch:
            waiting.popleft()
            yield next(self._parcels)
        if waiting:
            self.ready_for = Position(position.seed, waiting[0].epoch)


def _start_worker(own: Callable[[int], None] | None, number: int) -> None:
    # Each collection would walk through the libraries' objects, and so copy the parent's pages.
    gc.freeze()
    if own:
        own(number)


def _fetch(dataset: Any, indices: Sequence[Any]) -> list[Any]:
    if isinstance(indices, _Order):
        seed_host(indices.seed)
    return [dataset[index] for index in indices]


def _packed(collate: Callable[..., Any], stacker: Stacker | None, samples: list[Any]) -> Parcel:
    batch: Any
    if getattr(collate, "func", None) is default_collate and _are_images(samples):
        # mmengine's would stack them in shared memory, whose pages are slow to get.
        batch = {key: [each[key] for each in samples] for key in samples[0]}
        images = batch["inputs"]
        is_large = images[0].nbytes > _SMALL_IMAGE and len({each.shape for each in images}) == 1
        batch["inputs"] = StackedLater(images) if is_large else torch.stack(images)
    else:
        batch = collate(samples)
    return pack(batch, stacker)


def _are_images(samples: list[Any]) -> bool:
    kinds = dict(inputs=torch.Tensor, data_samples=BaseDataElement)
    first = samples[0]
    is_usual = type(first) is dict and first.keys() == kinds.keys()
    return is_usual and all(isinstance(first[key], kind) for key, kind in kinds.items())
