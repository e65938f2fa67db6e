"""The launch scripts, with two gloo ranks on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from ..tiny import ROOT, assert_same_weights, weights_of

ON_LOOPBACK = dict(CUDA_VISIBLE_DEVICES="", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
DUMP_HOOK = """
import torch
from mmengine import HOOKS
from mmengine.hooks import Hook

@HOOKS.register_module()
class DumpHook(Hook):
    def after_train(self, runner):
        assert not runner.model.find_unused_parameters
        content = dict(state_dict=runner.model.state_dict())
        torch.save(content, f"{runner.work_dir}/rank{runner.rank}")
"""
# Before any validation, which shares all buffers.
FIRST_STEP = "after_train_iter(self, runner, **_)"
# Runs a script, and compares its threads at the end with those that its group started.
WATCHER = """
import gc, os, runpy, sys, time
from torch import distributed

def threads():
    return set(os.listdir("/proc/self/task"))

def watched(*given, join=distributed.init_process_group, **named):
    before = threads()
    join(*given, **named)
    started.update(threads() - before)

started, distributed.init_process_group = set(), watched
sys.argv.pop(0)
try:
    runpy.run_path(sys.argv[0], run_name="__main__")
finally:
    gc.disable()
    # Linux lists a joined thread for a moment longer.
    for _ in range(100):
        time.sleep(0.1 if started & threads() else 0)
    assert started and not started & threads(), f"{len(started & threads())} threads still run"
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def launch(script, *arguments, nodes=1, **variables):
    port = free_port()
    environment = os.environ | variables
    environment |= dict(PYTHON=sys.executable, PORT=str(port), NNODES=str(nodes))
    environment |= ON_LOOPBACK
    command = ["bash", ROOT / "tools" / script, *map(str, arguments)]
    processes = []
    for node in range(nodes):
        with Path(f"node{node}.txt").open("w") as output:
            env = environment | dict(NODE_RANK=str(node))
            processes.append(subprocess.Popen(command, env=env, stdout=output, stderr=output))
    statuses = [process.wait(timeout=600) for process in processes]
    output = "".join(Path(f"node{node}.txt").read_text() for node in range(nodes))
    assert statuses == [0] * nodes, output[-3000:]
    return output


def scores(work_dir):
    (record,) = Path(work_dir).glob("*/*.json")
    return {
        key: value for key, value in json.loads(record.read_text()).items() if "time" not in key
    }


@pytest.mark.slow
def test_two_ranks_agree_resume_exactly_on_two_nodes_and_score_as_one(project):
    Path("dump_hook.py").write_text(DUMP_HOOK)
    scheme = dict(retinanet="adashift-b", kitti_materials="adashift-hyb", imagenet="adashift-ma")
    Path("config.py").write_text(f"""
_base_ = {str(project.config)!r}
custom_imports = dict(imports=["mmadashift", "dump_hook"])
custom_hooks = [dict(type="DumpHook")]
model = dict(backbone=dict(act_cfg={scheme[project.task]!r}, drop_path_rate=0.2))
train_cfg = dict(max_epochs=3)
optim_wrapper = dict(accumulative_counts=2)
""")
    path = dict(PYTHONPATH=str(Path.cwd()))
    output = launch("dist_train.sh", "config.py", 2, *project.arguments("whole"), **path)
    assert "for batch size 8" in output
    assert_same_weights(weights_of("whole/rank0"), weights_of("whole/rank1"))

    Path("parts").mkdir()
    shutil.copy("whole/epoch_1.pth", "parts")
    launch(
        "dist_train.sh", "config.py", 1, *project.arguments("parts"), "--resume", nodes=2, **path
    )
    for rank in ("rank0", "rank1"):
        assert_same_weights(weights_of(f"parts/{rank}"), weights_of("whole/rank0"))

    options = ["--cfg-options", f"model.backbone.act_cfg={scheme[project.task]}"]
    launch(
        "dist_test.sh", project.config, "whole/epoch_3.pth", 2, *project.arguments("two"), *options
    )
    assert project.test("whole/epoch_3.pth", *options) == 0
    assert scores("two") == scores("test") != {}


@pytest.mark.slow
def test_two_ranks_replay_their_steps_and_average_as_the_library_does(projects):
    """One rank's graphs fail, and it must still meet the other."""
    project = projects["imagenet"]
    Path("stand_in.py").write_text("""
import os, pytest
from tests.engine import cards
card = cards.install(pytest.MonkeyPatch())
if os.environ["RANK"] == "1":
    card.capture = None
""")
    Path("config.py").write_text(f"""
_base_ = {str(project.config)!r}
custom_imports = dict(imports=["mmadashift", "stand_in"])
train_cfg = dict(max_epochs=5, val_interval=5)
optim_wrapper = dict(accumulative_counts=2, optimizer=dict(lr=0.5))
param_scheduler = None
""")
    path, outputs = os.pathsep.join(map(str, (Path.cwd(), ROOT))), {}
    for name in ("default", "cuda_graphs", "batched_loss"):
        options = ["--cfg-options", f"{name}=False"] if name != "default" else []
        arguments = [*project.arguments(name), *options]
        outputs[name] = launch("dist_train.sh", "config.py", 2, *arguments, PYTHONPATH=path)
    assert "Steps replayed: 3 of 5." in outputs["default"]
    replayed, eager, stock = (weights_of(f"{name}/epoch_5.pth") for name in outputs)
    assert_same_weights(replayed, eager)
    torch.testing.assert_close(dict(replayed), dict(stock), rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_two_ranks_with_their_own_images_get_one_sharpness(projects):
    project = projects["kitti_materials"]
    Path("dump_hook.py").write_text(DUMP_HOOK.replace("after_train(self, runner)", FIRST_STEP))
    Path("config.py").write_text(f"""
_base_ = {str(project.config)!r}
custom_imports = dict(imports=["mmadashift", "dump_hook"])
custom_hooks = [dict(type="DumpHook")]
load_from = {str(project.relu_checkpoint)!r}
model = dict(backbone=dict(strength=None))
train_cfg = dict(max_epochs=1)
""")
    launch("dist_train.sh", "config.py", 2, *project.arguments("work"), PYTHONPATH=str(Path.cwd()))
    first, second = (weights_of(f"work/rank{rank}") for rank in (0, 1))
    keys = [key for key in first if key.endswith("sharpness")]
    assert [first[key] for key in keys] == [second[key] for key in keys]
    assert min(first[key] for key in keys) > 1
    statistics = "module.backbone.bn1.running_mean"
    assert not first[statistics].equal(second[statistics])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="lists threads as Linux does")
@pytest.mark.parametrize("name", ["train", "test"])
def test_no_thread_of_the_group_outlives_a_command(project, name):
    """One that meets the interpreter's exit aborts the finished run, but only now and then."""
    Path("watcher.py").write_text(WATCHER)
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={free_port()}", "--", "watcher.py"]
    command += [ROOT / f"tools/{name}.py", project.config]
    command += [project.checkpoint] if name == "test" else []
    command += [*project.arguments("work"), "--launcher", "pytorch"]
    environment = os.environ | ON_LOOPBACK
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr[-5000:]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs mpirun")
def test_mpirun_gives_each_rank_its_device_and_the_run_moves_to_fewer(projects):
    project = projects["imagenet"]
    # mmengine picks the device by this variable.
    naming = "{os.environ['LOCAL_RANK']}"
    Path("dump_hook.py").write_text("import os" + DUMP_HOOK.replace("{runner.rank}", naming))
    Path("config.py").write_text(f"""
_base_ = {str(project.config)!r}
custom_imports = dict(imports=["mmadashift", "dump_hook"])
custom_hooks = [dict(type="DumpHook")]
""")
    environment = os.environ | dict(PYTHONPATH=str(Path.cwd()), MASTER_PORT=str(free_port()))
    environment |= ON_LOOPBACK
    command = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2", sys.executable]
    command += [
        ROOT / "tools/train.py",
        "config.py",
        *project.arguments("two"),
        "--launcher",
        "mpi",
    ]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr[-3000:]
    assert result.stdout.count("for batch size 4") == result.stdout.count("To predict:") == 1
    assert_same_weights(weights_of("two/rank0"), weights_of("two/rank1"))

    assert project.train("--resume", "two/epoch_1.pth", work_dir="one") == 0
    moved, native = (torch.load(path) for path in ("one/epoch_2.pth", project.checkpoint))
    assert moved["meta"]["iter"] == 4
    assert moved["optimizer"]["param_groups"] == native["optimizer"]["param_groups"]


@pytest.mark.parametrize(
    ("name", "tail"),
    [("train", ["my config.py", "--work-dir", "a b"]), ("test", ["my config.py", "a b"])],
)
def test_the_slurm_scripts_hand_srun_their_arguments_whole(name, tail):
    Path("srun").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    Path("srun").chmod(0o755)
    variables = dict(PATH=f"{Path.cwd()}:{os.environ['PATH']}", GPUS="16", SRUN_ARGS="-t 5")
    given = ["gpu", "my job", "my config.py", "a b", "--data-root", "c d"]
    lines = launch(f"slurm_{name}.sh", *given, **variables).splitlines()
    assert {"--partition=gpu", "--job-name=my job", "--ntasks=16", "-t", "5"} <= set(lines)
    after_script = lines[lines.index(str(ROOT / f"tools/{name}.py")) + 1 :]
    assert after_script == [*tail, "--launcher", "slurm", "--data-root", "c d"]
