"""`--pretrained mmdet::NAME`, with a server on loopback in the zoo's place."""

import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
import yaml
from mmengine.config import Config
from torch import nn

from mmadashift.checkpoints import zoo
from mmadashift.checkpoints.class_rows import keep_known_classes
from mmadashift.errors import InputError

from ..tiny import CONFIGS, weights_of

STILL = ["--cfg-options", "train_cfg.max_epochs=1", "optim_wrapper.optimizer.lr=0"]


@pytest.fixture
def offer(monkeypatch, tmp_path):
    """Puts a checkpoint into every library's index under the name `tiny`."""
    Path("index").mkdir()
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory="index")
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setattr(zoo, "index_folder", lambda library: tmp_path / "index")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def publish(checkpoint, digest=None):
        content = checkpoint.read_bytes()
        name = f"tiny-{digest or hashlib.sha256(content).hexdigest()[:8]}.pth"
        Path("index", name).write_bytes(content)
        model = dict(Name="tiny", Weights=f"http://127.0.0.1:{server.server_port}/{name}")
        Path("index/metafile.yml").write_text(yaml.safe_dump(dict(Models=[model])))
        Path("index/model-index.yml").write_text("Import: [metafile.yml]")
        return tmp_path / "cache/hub/checkpoints" / name

    yield publish
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("source", "ending"),
    [
        ("mmdet::retinanet_r50_fpn_1x_coco", "-c2398f9e.pth"),
        ("mmpretrain::resnet50_8xb32_in1k", "-ea4938fc.pth"),
        ("mmseg::pspnet_r50-d8_4xb2-40k_cityscapes-512x1024", "-2966598c.pth"),
    ],
)
def test_each_librarys_own_index_is_read(source, ending):
    assert zoo.find_model(source)["Weights"].endswith(ending)


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(InputError, match="retinanet_r50_fpn_1x_coco"):
        zoo.find_model("mmdet::retinanet_r50_fpn_1x_cocoo")


def test_a_whole_detector_starts_with_its_known_classes_and_a_sharp_match(
    projects, offer, capsys, monkeypatch
):
    project = projects["retinanet"]
    offer(project.relu_checkpoint)
    # The installed recipe, since the strength in a copy of it would count as the user's own.
    Path("mine.py").write_text(project.config.read_text().replace(f"{CONFIGS}/", "mmadashift::"))
    monkeypatch.setattr(project, "config", "mine.py")
    two = [
        f"{s}_dataloader.dataset.metainfo.classes=(triangle,disc)" for s in ("train", "val", "test")
    ]
    assert (
        project.train("--pretrained", "mmdet::tiny", *STILL, *two, "model.bbox_head.num_classes=2")
        == 0
    )
    said = capsys.readouterr().out
    assert "at strength 64" in said
    assert "2 classes: triangle, disc" in said
    found, trained = weights_of("work/epoch_1.pth"), weights_of(project.relu_checkpoint)
    key, neck = "bbox_head.retina_cls.weight", "neck.fpn_convs.0.conv.weight"
    assert torch.equal(
        found[key].unflatten(0, (9, 2)), trained[key].unflatten(0, (9, 3))[:, [2, 0]]
    )
    assert torch.equal(found[neck], trained[neck])
    assert Config.fromfile(next(Path("work").glob("*.py"))).load_from == "mmdet::tiny"

    chosen = ["--pretrained", "mmdet::tiny", *STILL, "model.backbone.strength=2"]
    assert project.train(*chosen, work_dir="soft") == 0
    assert "at strength 2" in capsys.readouterr().out


def test_another_librarys_model_gives_its_backbone(projects, offer):
    offer(projects["imagenet"].relu_checkpoint)
    assert projects["retinanet"].train("--pretrained", "mmpretrain::tiny", *STILL) == 0
    found, trained = map(weights_of, ("work/epoch_1.pth", projects["imagenet"].relu_checkpoint))
    assert torch.equal(
        found["backbone.layer3.0.conv1.weight"], trained["backbone.layer3.0.conv1.weight"]
    )


def test_a_file_with_another_hash_is_refused(projects, offer):
    cached = offer(projects["retinanet"].relu_checkpoint, "00000000")
    with pytest.raises(InputError, match="invalid hash"):
        zoo.load_from_zoo("mmdet::tiny")
    assert not cached.exists()
    cached.write_bytes(projects["retinanet"].relu_checkpoint.read_bytes())
    with pytest.raises(InputError, match="does not have the hash"):
        zoo.load_from_zoo("mmdet::tiny")


@pytest.mark.parametrize("wanted", [("Bee", "new", "red_ant"), ("bee", "new", "red ant", "more")])
def test_a_box_head_keeps_its_background_and_each_classs_four_rows(wanted):
    def head(count):
        return nn.ModuleDict(dict(fc_cls=nn.Linear(2, count + 1), fc_reg=nn.Linear(2, 4 * count)))

    old, model = head(3), head(len(wanted))
    weights = old.state_dict()
    keep_known_classes(model, weights, ("red ant, emmet", "fly", "bee"), wanted)
    rows = weights["fc_cls.weight"]
    assert torch.equal(rows[[0, 2, -1]], old.fc_cls.weight[[2, 0, 3]])
    assert torch.equal(rows[1], model.fc_cls.weight[1])
    assert torch.equal(weights["fc_reg.bias"][:4], old.fc_reg.bias[8:])
    assert torch.equal(weights["fc_reg.bias"][4:8], model.fc_reg.bias[4:8])
