"""Packs a batch's tensors into one, since each that crosses between processes takes its time."""

import io
import math
import pickle
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...tasks.batched import Stack, Stacker, rounded_up

_ALIGNMENT = 64
# A smaller tensor is copied out of a parcel, since a metric that keeps it would keep all of it.
_SMALLEST_VIEW = 2**16


class Region(NamedTuple):
    """Where a tensor lies in a parcel's bytes."""

    offset: int
    shape: tuple[int, ...]
    dtype: torch.dtype

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def of(self, content: Tensor) -> Tensor:
        return content[self.offset : self.end].view(self.dtype).view(self.shape)


@dataclass(frozen=True)
class Parcel:
    content: Tensor
    # The library's batch, with the places of its tensors in the stead of their values.
    pickled: bytes
    # What a batched loss takes, at the start of `content`. Empty if the stacker has declined.
    stacks: dict[str, Region]
    stacker: Stacker | None
    samples: int

    def pin_memory(self) -> "Parcel":
        """Torch's loader calls this on a thread of its own."""
        return replace(self, content=self.content.pin_memory())

    def stacked_content(self) -> Tensor:
        return self.content[: max(each.end for each in self.stacks.values())]

    def stacked_in(self, content: Tensor) -> dict[str, Tensor]:
        """The stacks, as views of `stacked_content` or of a copy of it."""
        return {name: region.of(content) for name, region in self.stacks.items()}

    def open(self, *, for_device: bool = False) -> Any:
        """Rebuild the library's batch. For the device, its large tensors stay in pinned memory."""
        return _Unpacker(self, for_device and self.content.is_pinned()).load()


def opened(batch: Any, *, for_device: bool = False) -> Any:
    return batch.open(for_device=for_device) if isinstance(batch, Parcel) else batch


def sample_count(batch: Any) -> int:
    """0 if the batch is not laid out as the three libraries' are."""
    if isinstance(batch, Parcel):
        return batch.samples
    samples = batch.get("data_samples") if isinstance(batch, dict) else None
    return len(samples) if isinstance(samples, list | tuple) else 0


def pack(batch: Any, stacker: Stacker | None = None) -> Parcel:
    stacks = (stacker and stacker(batch)) or {}
    packer = _Packer(file := io.BytesIO())
    regions = {name: packer.add(stack) for name, stack in stacks.items()}
    packer.dump(batch)
    content = torch.empty(packer.size, dtype=torch.uint8)
    for region, stack in packer.stacks:
        _fill(region.of(content), stack)
    return Parcel(content, file.getvalue(), regions, stacker, sample_count(batch))


def _fill(target: Tensor, stack: Stack) -> None:
    if isinstance(stack.rows, Tensor):
        pairs: Any = [(target, stack.rows)]
    else:
        pairs = zip(target.unbind(), stack.rows, strict=True)
    for room, values in pairs:
        if room.shape != values.shape:
            room = room.fill_(stack.fill)[tuple(map(slice, values.shape))]
        room.copy_(values)


def _tensor_at(*place: Any) -> Tensor:
    raise TypeError("Only a parcel can open its own pickle.")


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.stacks: list[tuple[Region, Stack]] = []
        self.size = 0
        # For each tensor's id: its region, and its row there unless it is the whole.
        self._places: dict[int, tuple[Region, int | None]] = {}

    def add(self, stack: Stack) -> Region:
        region = Region(self.size, (len(stack.rows), *stack.row_shape), stack.dtype)
        self.stacks.append((region, stack))
        self.size = rounded_up(region.end, _ALIGNMENT)
        rows = [(None, stack.rows)] if isinstance(stack.rows, Tensor) else enumerate(stack.rows)
        self._places.update((id(values), (region, row)) for row, values in rows)
        return region

    def reducer_override(self, value: Any) -> Any:
        if type(value) is not Tensor or value.layout != torch.strided or value.requires_grad:
            return NotImplemented
        if id(value) not in self._places:
            self.add(Stack([value], tuple(value.shape), value.dtype))
        return _tensor_at, (*self._places[id(value)], tuple(value.shape), value.dtype)


class _Unpacker(pickle.Unpickler):
    def __init__(self, parcel: Parcel, keeps_views: bool) -> None:
        super().__init__(io.BytesIO(parcel.pickled))
        self.content, self.keeps_views = parcel.content, keeps_views

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        # Not a method, whose cycle with this unpickler would keep the parcel until a collection.
        return partial(_read, self.content, self.keeps_views) if found is _tensor_at else found


def _read(
    content: Tensor,
    keeps_views: bool,
    region: Region,
    row: int | None,
    shape: tuple[int, ...],
    dtype: torch.dtype,
) -> Tensor:
    values = region.of(content) if row is None else region.of(content)[row]
    if values.shape != shape:
        values = values[tuple(map(slice, shape))]
    if keeps_views and values.nbytes >= _SMALLEST_VIEW:
        return values.to(dtype).contiguous()
    return values.to(dtype, copy=True, memory_format=torch.contiguous_format)
