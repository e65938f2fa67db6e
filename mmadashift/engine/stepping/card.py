"""All that the replays ask of CUDA. The tests put a stand-in in its place."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor


def card_for(device: torch.device) -> "Card | None":
    return Card(device) if device.type == "cuda" else None


class Card:
    """Captures graphs that share one pool of memory. The pool goes with the last of them."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.capacity = torch.cuda.get_device_properties(device).total_memory
        self._pool: Any = None

    def capture(self, function: Callable[[], Any]) -> tuple[Callable[[], None], Any, int]:
        """Returns what replays the function, its outputs, and the bytes that the pool grew by."""
        graph, stream = torch.cuda.CUDAGraph(), _capture_stream(self.device)
        self._pool = self._pool or torch.cuda.graph_pool_handle()
        # The outer context brings the stream back, which torch's own does not after a failure.
        with torch.cuda.device(self.device), torch.cuda.stream(torch.cuda.current_stream()):
            try:
                # In this mode the loader's pinning thread may call CUDA meanwhile.
                with torch.cuda.graph(graph, self._pool, stream, "thread_local"), _refusing_waits():
                    before = torch.cuda.memory_reserved()
                    outputs = function()
            except Exception:
                self._recover(stream)
                raise
            return graph.replay, outputs, torch.cuda.memory_reserved() - before

    def leave_pool(self) -> None:
        """Call this once the graphs are dropped."""
        self._pool = None

    def random_state(self) -> Tensor:
        return torch.cuda.get_rng_state(self.device)

    def set_random_state(self, state: Tensor) -> None:
        torch.cuda.set_rng_state(state, self.device)

    def _recover(self, stream: Any) -> None:
        """If CUDA itself broke off the capture, torch's allocator and generator are still in it."""
        with suppress(AttributeError, RuntimeError):  # It has ended properly.
            torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), self._pool)
        # A capture that succeeds resets the generator.
        graph, scratch = torch.cuda.CUDAGraph(), torch.empty(1, device=self.device)
        with torch.cuda.stream(stream):
            graph.capture_begin(capture_error_mode="thread_local")
            scratch.zero_()
            graph.capture_end()


@cache
def _capture_stream(device: torch.device) -> Any:
    """One for all, since cuBLAS keeps a workspace for each stream."""
    return torch.cuda.Stream(device)


@contextmanager
def _refusing_waits() -> Iterator[None]:
    """Have torch raise before a wait reaches CUDA, so that the capture can still end properly."""
    mode, collects = torch.cuda.get_sync_debug_mode(), gc.isenabled()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        torch.cuda.set_sync_debug_mode("error")
    # Freeing an old graph would break this capture.
    gc.disable()
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(mode)
        if collects:
            gc.enable()
