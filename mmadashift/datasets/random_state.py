"""The random generators that transforms draw from."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def seed_host(seed: int) -> None:
    random.seed(seed)
    np.random.seed(divmod(seed, 2**32))
    torch.default_generator.manual_seed(seed)


@contextmanager
def private_random_state() -> Iterator[None]:
    """Draw the same crops on every rank and after a resume, and leave training's draws alone."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        seed_host(0)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
