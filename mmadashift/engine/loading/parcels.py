"""Packs a batch's tensors into one, since each that crosses between processes takes its time."""

import io
import math
import pickle
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from ...tasks.batched import Stack, Stacker, rounded_up

_ALIGNMENT = 64
# A smaller tensor is copied out of a parcel, since a metric that keeps it would keep all of it.
_SMALLEST_VIEW = 2**16


class StackedLater(list[Tensor]):
    """Tensors of one shape that go straight into a parcel, and come out of it as one."""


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
        return _Unpacker(self, for_device).load()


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
    content = _new_bytes(packer.size)
    for region, stack in packer.stacks:
        _fill(region.of(content), stack)
    return Parcel(content, file.getvalue(), regions, stacker, sample_count(batch))


def _new_bytes(count: int) -> Tensor:
    """In a worker they lie in shared memory at once, which saves a copy."""
    if get_worker_info() is None or not count:
        return torch.empty(count, dtype=torch.uint8)
    return torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(count))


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
        if type(value) is StackedLater:
            shape, dtype = tuple(value[0].shape), value[0].dtype
            known = self._places.get(id(value[0]))
            region = known[0] if known else self.add(Stack(value, shape, dtype))
            return _tensor_at, (region, None, (len(value), *shape), dtype)
        if type(value) is not Tensor:
            return NotImplemented
        if value.layout != torch.strided or value.requires_grad or value.dtype == torch.bfloat16:
            return NotImplemented  # NumPy, which reads them back, has none of these.
        if id(value) not in self._places:
            self.add(Stack([value], tuple(value.shape), value.dtype))
        return _tensor_at, (*self._places[id(value)], tuple(value.shape), value.dtype)


class _Unpacker(pickle.Unpickler):
    def __init__(self, parcel: Parcel, for_device: bool) -> None:
        super().__init__(io.BytesIO(parcel.pickled))
        # Its own method would make a cycle, which keeps the parcel until a collection.
        self._read = _Reader(parcel.content, for_device).read

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._read if found is _tensor_at else found


class _Reader:
    def __init__(self, content: Tensor, for_device: bool) -> None:
        self.content, self.for_device = content, for_device
        self.is_pinned = torch.cuda.is_initialized() and content.is_pinned()
        self._arrays: dict[Region, Any] = {}

    def read(
        self, region: Region, row: int | None, shape: tuple[int, ...], dtype: torch.dtype
    ) -> Tensor:
        if region not in self._arrays:
            self._arrays[region] = region.of(self.content).numpy()
        if 0 in shape:  # NumPy gives these odd strides.
            return torch.empty(shape, dtype=dtype)
        place = (*(() if row is None else (row,)), *map(slice, shape), ...)
        values = self._arrays[region][place]
        is_large = values.nbytes >= _SMALLEST_VIEW and values.flags.c_contiguous
        # Only of its own views does torch know that the card may still be reading them.
        if is_large and self.is_pinned and self.for_device:
            return region.of(self.content)[place].to(dtype)
        tensor = torch.from_numpy(values if is_large and not self.is_pinned else values.copy())
        return tensor if dtype == region.dtype else tensor.to(dtype)
