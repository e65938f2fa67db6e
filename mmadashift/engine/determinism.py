"""What torch's strict deterministic mode needs beside being switched on."""

import os

import torch


def prepare_strict_mode() -> None:
    # Deterministic cuBLAS needs this before CUDA starts.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    # Strict mode fills each new tensor with NaN, to expose reads of unset memory. That is a
    # debugging aid which costs a pass over every map. Torch 2.1 has no switch for it.
    if hasattr(torch.utils, "deterministic"):
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
