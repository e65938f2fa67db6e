import hashlib
from pathlib import Path

import numpy as np
import torch

from mmadashift.activations.record import read_record

from ..tiny import ROOT, assert_same_weights, run, run_python, weights_of


def test_a_published_file_has_the_weights_and_its_hash(project):
    assert run("publish", project.checkpoint, "zoo/model.pth") == 0
    (file,) = Path("zoo").iterdir()
    assert file.name == f"model-{hashlib.sha256(file.read_bytes()).hexdigest()[:8]}.pth"
    content = torch.load(file)
    assert content.keys() == {"meta", "state_dict"}
    assert str(project.folder).encode() not in file.read_bytes()
    assert_same_weights(content["state_dict"], weights_of(project.checkpoint))
    assert project.test(file) == 0


def test_plain_torch_opens_it(projects):
    checkpoint = torch.load(projects["retinanet"].checkpoint)
    checkpoint["meta"]["dataset_meta"]["palette"] = np.uint8([[1, 2, 3]])
    torch.save(checkpoint, "in.pth")
    assert run("publish", "in.pth", "out") == 0
    code = """
import glob, sys, torch
meta = torch.load(*glob.glob("out-*.pth"), weights_only=True)["meta"]["dataset_meta"]
assert meta["classes"] == ("disc", "square", "triangle") and meta["palette"] == [[1, 2, 3]]
assert "mmadashift" not in sys.modules
"""
    result = run_python("-c", code)
    assert result.returncode == 0, result.stderr


def test_format_1_stays_recognisable():
    assert run("publish", ROOT / "tests/checkpoints/released/format_1.pth", "out.pth") == 0
    assert read_record(weights_of(*Path().glob("out-*.pth")), "backbone.").format == 1
