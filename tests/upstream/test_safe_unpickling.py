from pickle import UnpicklingError

import numpy as np
import pytest
import torch
from mmengine.logging import HistoryBuffer
from mmengine.runner import CheckpointLoader
from torch.torch_version import TorchVersion

from mmadashift.upstream.safe_unpickling import torch_restricts_unpickling


def test_mmengines_log_history_opens():
    torch.save(dict(loss=HistoryBuffer([1.0, 3.0], [1, 1]), score=np.float32(0.5)), "a.pth")
    loaded = CheckpointLoader.load_checkpoint("a.pth")
    assert (loaded["loss"].statistics("mean"), loaded["score"]) == (2, 0.5)


@pytest.mark.skipif(not torch_restricts_unpickling(), reason="needs torch 2.6")
@pytest.mark.parametrize("look_up", [(HistoryBuffer, "__init__"), (np.ndarray, "mean")])
def test_getattr_reaches_nothing_else(look_up):
    class LooksUp:
        def __reduce__(self):
            return getattr, look_up

    torch.save(LooksUp(), "a.pth")
    with pytest.raises(UnpicklingError, match="not allowed"):
        CheckpointLoader.load_checkpoint("a.pth")


@pytest.mark.parametrize(
    ("version", "restricts"),
    [("2.5.1+cu124", False), ("2.6.0a0+ecf3bae40a.nv25.01", True), ("2.10.0", True)],
)
def test_a_containers_alpha_counts_as_its_release(version, restricts, monkeypatch):
    monkeypatch.setattr(torch, "__version__", TorchVersion(version))
    assert torch_restricts_unpickling() == restricts
