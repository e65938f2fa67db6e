from pathlib import Path
from unittest.mock import Mock

import pytest

from mmadashift import FirstRankLoggerHook

from .running import build_runner


@pytest.mark.parametrize("rank", [0, 1])
def test_the_first_rank_alone_writes_the_scores(rank, monkeypatch):
    monkeypatch.setattr("mmengine.dist.utils.get_rank", lambda group=None: rank)
    runner = Mock(log_dir=".", timestamp="scores", test_dataloader=[])
    runner.log_processor.get_log_after_epoch.return_value = dict(top1=50.0), ""
    hook = FirstRankLoggerHook()
    hook.before_run(runner)
    hook.after_test_epoch(runner)
    assert Path("scores.json").exists() == (rank == 0)


def test_our_runner_uses_it(projects):
    assert FirstRankLoggerHook in map(type, build_runner(projects["imagenet"]).hooks)
