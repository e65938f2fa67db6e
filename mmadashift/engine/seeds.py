"""Derives a seed for each batch and step from the run's."""

import numpy as np
from mmengine.dist import get_rank

# What a seed is for, so that no two uses share one.
LOADING, STEPPING = range(2)


def derive_seed(run_seed: int, purpose: int, *position: int) -> int:
    sequence = np.random.SeedSequence(run_seed, spawn_key=(purpose, get_rank(), *position))
    return int(sequence.generate_state(1, np.uint64)[0])
