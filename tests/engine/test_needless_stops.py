"""Runs that once stopped for no good reason."""

import collections
from pathlib import Path

import pytest
import torch
from mmengine.hooks import Hook
from mmengine.optim import AmpOptimWrapper, OptimWrapper

from mmadashift.checkpoints.reading import read_checkpoint
from mmadashift.engine.hooks.finite_loss import MOST_SKIPPED_IN_A_ROW
from mmadashift.errors import InputError
from mmadashift.upstream.safe_unpickling import torch_restricts_unpickling

from ..tiny import assert_same_weights
from .running import Interrupt, train

with_scaler = pytest.mark.skipif(not hasattr(torch.amp, "GradScaler"), reason="needs torch 2.3")


class Overflow(Hook):
    """Gives the run torch's scaler for the CPU, and makes the first map infinite in some steps."""

    def __init__(self, steps):
        self.steps, self.states = steps, []

    def before_run(self, runner):
        wrapper = runner.optim_wrapper
        wrapper.loss_scaler, wrapper._scale_update_param = torch.amp.GradScaler("cpu", 4.0), None
        methods = {name: getattr(AmpOptimWrapper, name) for name in ("backward", "step")}
        del wrapper.step  # The schedulers' counter.
        wrapper.__class__ = type("Scaled", (OptimWrapper,), methods)
        runner.model.backbone.conv1.register_forward_hook(
            lambda conv, _, y: y * torch.inf if conv.training and runner.iter in self.steps else y
        )

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        state = runner.model.state_dict().items()
        self.states.append({k: v.clone() for k, v in state if v.is_floating_point()})


@with_scaler
@pytest.mark.filterwarnings("ignore:Seems like")
def test_a_step_that_the_scaler_skips_leaves_no_trace(projects):
    train(projects["imagenet"], hooks=[overflow := Overflow([1])])
    first, skipped, third, _ = overflow.states
    assert_same_weights(skipped, first)
    assert not third["head.fc.bias"].equal(first["head.fc.bias"])
    assert Path("work/epoch_2.pth").exists()


@with_scaler
@pytest.mark.filterwarnings("ignore:Seems like")
def test_an_overflow_that_persists_stops_the_run(projects):
    options = {
        "train_cfg": dict(max_epochs=20, val_interval=20),
        "default_hooks.checkpoint.interval": 20,
    }
    with pytest.raises(InputError, match=f"at step {MOST_SKIPPED_IN_A_ROW + 2}, as in the"):
        train(projects["imagenet"], options, hooks=[Overflow(range(1, 99))])


class Notes:
    def __str__(self):
        return "some notes"


class AddState(Hook):
    def before_save_checkpoint(self, runner, checkpoint):
        counts = collections.defaultdict(list, seen=[1])
        checkpoint["meta"].update(torch=torch.__version__, counts=counts, place=Path("a/b"))
        checkpoint["notes"] = Notes()


ONE_CYCLE = {
    "param_scheduler": [dict(type="OneCycleLR", eta_max=0.1, total_steps=4, by_epoch=False)],
    "train_dataloader.dataset.metainfo": dict(source=dict(site="north", years=[1, 2])),
}


def test_whatever_we_write_we_open_and_resume(projects):
    project = projects["imagenet"]
    train(project, ONE_CYCLE, hooks=[AddState(), Interrupt(3)])
    saved = torch.load("work/epoch_1.pth")
    assert saved["meta"]["dataset_meta"]["source"] == dict(site="north", years=[1, 2])
    assert [saved["meta"][key] for key in ("counts", "place")] == [dict(seen=[1]), "a/b"]
    assert str(saved["notes"]) == "some notes"
    whole, _ = train(project, ONE_CYCLE, "whole")
    assert_same_weights(train(project, ONE_CYCLE | dict(resume=True))[0], whole)


def test_such_files_of_earlier_releases_open_too(projects, monkeypatch):
    monkeypatch.setattr("mmadashift.engine.runner.PlainContentHook", Hook)
    monkeypatch.setattr(f"{__name__}.Notes", str)
    train(projects["imagenet"], ONE_CYCLE, hooks=[AddState(), Interrupt(3)])
    saved = read_checkpoint("work/epoch_1.pth")
    assert saved["meta"]["counts"] == dict(seen=[1])
    assert saved["meta"]["torch"] == torch.__version__
    assert saved["param_schedulers"][0]["anneal_func"](1, 3, 0.5) == pytest.approx(2)


@pytest.mark.skipif(not torch_restricts_unpickling(), reason="needs torch 2.6")
def test_the_object_in_a_refused_file_is_named():
    torch.save(dict(state_dict=dict(a=torch.ones(1)), notes=Notes()), "a.pth")
    with pytest.raises(InputError, match=r"it holds tests\.engine\.test_needless_stops\.Notes"):
        read_checkpoint("a.pth")


@pytest.mark.slow
@pytest.mark.parametrize("options", [dict(backend="aot_eager"), True], ids=["traced", "built"])
def test_a_compiled_model_trains_as_a_plain_one(projects, options):
    project, graphs = projects["imagenet"], torch._dynamo.utils.counters["stats"]
    before = graphs["unique_graphs"]
    compiled, _ = train(project, dict(compile=options))
    assert graphs["unique_graphs"] > before
    torch.testing.assert_close(compiled, train(project, work_dir="plain")[0], atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("update_buffers", [False, True])
def test_averaging_copes_with_buffers_that_are_filled_late(projects, update_buffers):
    project = projects["kitti_materials"]
    averaging = [dict(type="EMAHook", momentum=0.5, update_buffers=update_buffers)]
    final, _ = train(project, dict(load_from=str(project.relu_checkpoint), custom_hooks=averaging))
    saved = torch.load("work/epoch_2.pth")["state_dict"]
    matched = [key for key in final if key.endswith("sharpness")]
    assert saved["backbone.act1.sharpness"] > 1
    assert_same_weights({k: saved[k] for k in matched}, {k: final[k] for k in matched})
