"""A stand-in for CUDA's graphs: it records a call's operators, and replays them without Python."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten

from mmadashift.engine.stepping import card

WAITING = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2", "unique_dim"}


class Trace(TorchDispatchMode):
    """As in a graph, numbers are built in, and each tensor keeps the memory that it had."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.overloadpacket.__name__ in WAITING:
            raise RuntimeError(f"{operator} waits for the card")
        outputs = operator(*args, **kwargs or {})
        if not operator.is_view:
            self.calls.append((operator, *map(frozen, (args, kwargs or {}, outputs))))
        return outputs

    @torch.no_grad()
    def replay(self):
        with torch.autocast("cpu", enabled=False):
            for operator, args, kwargs, outputs in self.calls:
                results = operator(*args, **kwargs)
                for old, new in zip(
                    tree_flatten(outputs)[0], tree_flatten(results)[0], strict=True
                ):
                    if isinstance(old, torch.Tensor) and old is not new:
                        old.copy_(new)


def frozen(value):
    """The tensors' memory as it is now, whatever their Python objects are pointed at later."""
    if isinstance(value, torch.Tensor):
        return value.detach()
    if isinstance(value, dict):
        return {key: frozen(each) for key, each in value.items()}
    return type(value)(map(frozen, value)) if type(value) in (list, tuple) else value


class TracingCard:
    device = torch.device("cpu")
    capacity = 10**12
    bytes_per_graph = 0

    def __init__(self):
        self.captures = self.replays = 0

    def capture(self, function):
        with Trace() as trace:
            outputs = function()
        self.captures += 1

        def replay():
            self.replays += 1
            trace.replay()

        return replay, outputs, self.bytes_per_graph

    def leave_pool(self):
        return None

    def random_state(self):
        return torch.get_rng_state()

    def set_random_state(self, state):
        torch.set_rng_state(state)


def install(monkeypatch):
    """The kernels bypass torch's operators, so the trace needs the plain path."""
    stand_in = TracingCard()
    monkeypatch.setenv("MMADASHIFT_FUSED", "0")
    monkeypatch.setattr(card, "card_for", lambda device: stand_in)
    return stand_in
