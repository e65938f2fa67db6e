import itertools
from pathlib import Path

import pytest
from mmengine.hooks import Hook
from mmengine.registry import HOOKS, TRANSFORMS

from ..tiny import run

_calls = itertools.count()


@TRANSFORMS.register_module()
class UnseededNoise:
    def __call__(self, results):
        return dict(results, img=results["img"] // 2 + next(_calls) % 100)


@HOOKS.register_module()
class ForgetfulHook(Hook):
    """Has state that no checkpoint holds."""

    steps = 0

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        self.steps += 1
        runner.model.head.fc.bias.data += 1e-4 * self.steps


def verify(project, extra="", *arguments):
    Path("config.py").write_text(f"_base_ = {str(project.config)!r}\n{extra}")
    return run("verify", "config.py", "--data-root", project.data, *arguments)


def test_the_shipped_recipes_pass_and_leave_nothing(project, capsys):
    assert verify(project, "", "--steps", 3) == 0
    assert "repeat all 3 steps" in capsys.readouterr().out
    assert [path.name for path in Path().iterdir()] == ["config.py"]


def test_a_run_shorter_than_asked_is_verified_whole(projects, capsys):
    assert verify(projects["imagenet"]) == 0
    assert "repeat all 4 steps" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (
            "_base_.train_dataloader.dataset.pipeline.insert(1, dict(type='UnseededNoise'))",
            "A second run first differs at step 1, in batch.inputs",
        ),
        (
            "custom_hooks = [dict(type='ForgetfulHook')]",
            "resumed after step 2 first differs at step 3, in model.head.fc.bias",
        ),
        ("randomness = dict(seed=None)", "has no seed"),
    ],
)
def test_the_first_difference_is_named(projects, capsys, extra, message):
    assert verify(projects["imagenet"], extra) == 1
    assert message in capsys.readouterr().err
