import hashlib
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import ModelCard
from safetensors.torch import load_file

import mmadashift
from mmadashift.activations.record import read_records

from ..tiny import ROOT, assert_same_weights, run, run_python, weights_of


def test_a_published_file_has_the_weights_and_its_hash(project):
    assert run("publish", project.checkpoint, "zoo/model.pth") == 0
    (file,) = Path("zoo").iterdir()
    assert file.name == f"model-{hashlib.sha256(file.read_bytes()).hexdigest()[:8]}.pth"
    content = torch.load(file)
    assert content.keys() == {"meta", "state_dict"}
    assert str(project.folder).encode() not in file.read_bytes()
    assert_same_weights(content["state_dict"], weights_of(project.checkpoint))
    assert run("test", file, *project.arguments("test")) == 0


def test_a_folder_for_the_hub_loads_from_there(project, monkeypatch):
    assert run("publish", project.checkpoint, "repository/") == 0
    assert_same_weights(load_file("repository/model.safetensors"), weights_of(project.checkpoint))
    assert str(project.folder).encode() not in Path("repository/model.safetensors").read_bytes()
    tag = ModelCard.load("repository/README.md").data.pipeline_tag
    tags = dict(retinanet="object-detection", imagenet="image-classification")
    assert tag == tags.get(project.task, "image-segmentation")

    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda _, name, **k: f"repository/{name}"
    )
    sources = ("hf://team/model", project.checkpoint)
    shared, own = (mmadashift.load(each).predict(project.val_images[0]) for each in sources)
    assert shared.to_dict() == own.to_dict()


def test_a_config_gives_bare_weights_their_description(projects, capsys):
    project = projects["imagenet"]
    torch.save(weights_of(project.checkpoint), "bare.pth")
    assert run("publish", "bare.pth", "hub/") == 1
    assert run("publish", "bare.pth", "plain.pth") == 0
    assert "will need its config" in capsys.readouterr().out
    assert run("publish", project.config, "bare.pth", "x.pth", "--activation", "adashift-ma") == 1
    assert run("publish", project.config, "bare.pth", "whole.pth") == 0
    files = (*Path().glob("whole-*.pth"), project.checkpoint)
    shared, own = (mmadashift.load(each).predict(project.val_images[0]) for each in files)
    assert shared.top_classes == own.top_classes


def test_the_card_replaces_no_readme_and_keeps_names_as_text(projects):
    checkpoint = torch.load(projects["retinanet"].checkpoint)
    checkpoint["meta"]["dataset_meta"]["classes"] = ("```\n# a", "<script>", "猫")
    torch.save(checkpoint, "in.pth")
    Path("README.md").write_text("mine")
    assert run("publish", "in.pth", "model.safetensors") == 1
    assert Path("README.md").read_text() == "mine"
    assert not Path("model.safetensors").exists()
    assert run("publish", "in.pth", "hub/") == 0
    card = Path("hub/README.md").read_text("utf-8")
    assert '\n\n    [\n    "```\\n# a",\n    "<script>",\n    "猫"\n    ]\n' in card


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
    assert {r.format for r in read_records(weights_of(*Path().glob("out-*.pth"))).values()} == {1}
