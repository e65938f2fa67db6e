"""Real kills, and real failed writes, at each stage of saving a checkpoint."""

import resource
import signal
from pathlib import Path

import pytest
import torch
from mmengine.hooks import Hook

from mmadashift.errors import InputError

from ..tiny import assert_same_weights, run_python, weights_of
from .running import build_runner, train

KEEP_ONE = "default_hooks.checkpoint.max_keep_ckpts=1"
# Forks a run for each moment: before, or halfway through, its nth change to a checkpoint's files.
KILLER = """
import itertools, os, signal, sys
import mmadashift.cli.train, mmseg.utils, mmpretrain.datasets, mmpretrain.models
import torch, torch._dynamo
from mmengine.fileio import LocalBackend

def arm(countdown):
    def due():
        return next(countdown) == 0
    def die():
        os.kill(os.getpid(), signal.SIGKILL)
    def audit(event, arguments):
        is_move = event in ("os.rename", "os.remove") and os.path.exists(arguments[0])
        is_write = event == "open" and "w" in str(arguments[1])
        name = str(arguments[0]) if is_move or is_write else ""
        if (".pth" in name or ".partial" in name or "last_checkpoint" in name) and due():
            die()
    put = LocalBackend.put
    def half_put(self, content, path):
        put(self, content[: len(content) // 2], path)
        die() if due() else open(path, "ab").write(content[len(content) // 2 :])
    LocalBackend.put = half_put
    sys.addaudithook(audit)

mmseg.utils.register_all_modules()
torch.set_num_threads(1)
torch.use_deterministic_algorithms(True)
for moment in itertools.count():
    if not (child := os.fork()):
        arm(itertools.count(moment, -1))
        os._exit(mmadashift.cli.main([*sys.argv[1:], "--work-dir", f"killed/{moment:02}"]))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status != -signal.SIGKILL:
        sys.exit(status)
"""


@pytest.mark.slow
def test_a_kill_at_any_stage_of_saving_loses_nothing_that_was_saved(projects, monkeypatch):
    monkeypatch.setenv("MMADASHIFT_FUSED", "0")
    project = projects["kitti_materials"]
    options = ["--cfg-options", KEEP_ONE]
    result = run_python(
        "-c", KILLER, "train", project.config, "--data-root", project.data, *options
    )
    assert result.returncode == 0, result.stderr
    *killed, whole = sorted(Path("killed").iterdir())
    assert len(killed) > 15
    has_saved, has_best, states = False, False, set()
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    for work_dir in killed:
        assert all(weights_of(path) for path in work_dir.glob("[!.]*.pth"))
        saved, best = (any(work_dir.glob(f"{kind}_*.pth")) for kind in ("epoch", "best"))
        assert saved >= has_saved and best >= has_best, work_dir
        has_saved, has_best = saved, best
        pointer = work_dir / "last_checkpoint"
        latest = Path(pointer.read_text()).name if pointer.exists() else None
        state = (latest, *sorted(path.name for path in work_dir.glob("*.pth")))
        if saved and state not in states:
            states.add(state)
            assert project.train("--resume", *options, work_dir=work_dir) == 0
            assert not list(work_dir.glob("*.partial"))
            assert "resumed epoch" in max(work_dir.glob("*/*.log")).read_text()
            assert_same_weights(*(weights_of(each / "epoch_2.pth") for each in (work_dir, whole)))
    torch.set_num_threads(before)
    assert has_best
    assert [path.name for path in whole.glob("epoch_*")] == ["epoch_2.pth"]


def test_a_full_disk_stops_the_run_and_keeps_the_last_checkpoint(projects):
    class FillDisk(Hook):
        def before_train_epoch(self, runner):
            if runner.epoch == 1:
                half = Path("work/epoch_1.pth").stat().st_size // 2
                resource.setrlimit(resource.RLIMIT_FSIZE, (half, limits[1]))

    project, options = projects["imagenet"], {"default_hooks.checkpoint.max_keep_ckpts": 1}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    try:
        with pytest.raises(InputError, match=r"Cannot write .*epoch_2\.pth.*--resume"):
            train(project, options | dict(log_level="ERROR"), hooks=[FillDisk()])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in Path("work").glob("epoch*")] == ["epoch_1.pth"]
    assert not list(Path("work").glob("*.partial"))
    resumed, _ = train(project, options | dict(resume=True))
    assert_same_weights(resumed, train(project, work_dir="whole")[0])


def test_weights_ruined_after_a_finite_loss_are_not_saved(projects, monkeypatch):
    monkeypatch.setenv("MMADASHIFT_FUSED", "0")

    class Ruin(Hook):
        def after_train_epoch(self, runner):
            if runner.epoch == 1:
                runner.model.head.fc.bias.data[3] = torch.inf

    with pytest.raises(InputError, match=r"head\.fc\.bias is not finite"):
        train(projects["imagenet"], hooks=[Ruin()])
    assert [path.name for path in Path("work").glob("*_2.pth")] == []
    assert Path("work/epoch_1.pth").exists()


@pytest.mark.parametrize("left", ["epoch_7.pth", "best_accuracy_top1_epoch_1.pth"])
def test_the_runner_itself_protects_an_earlier_run(projects, left):
    Path("work").mkdir()
    Path("work", left).touch()
    with pytest.raises(InputError, match="checkpoints of an earlier run"):
        build_runner(projects["imagenet"]).train()


def test_another_runs_checkpoint_cannot_resume_over_this_one(projects, capsys):
    project = projects["imagenet"]
    assert project.train() == 0
    assert project.train("--resume", project.checkpoint) == 1
    assert "checkpoints of an earlier run" in capsys.readouterr().err


def test_the_best_checkpoint_of_each_metric_is_replaced(projects):
    class RisingScores(Hook):
        priority = "HIGH"

        def after_val_epoch(self, runner, metrics):
            metrics.update({"accuracy/top1": runner.epoch, "accuracy/top5": -runner.epoch})

    best = {"default_hooks.checkpoint.save_best": ["accuracy/top1", "accuracy/top5"]}
    train(projects["imagenet"], best, hooks=[RisingScores()])
    names = sorted(path.stem.removeprefix("best_accuracy_") for path in Path("work").glob("best_*"))
    assert names == ["top1_epoch_2", "top5_epoch_1"]
