import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import torch
import torchvision
from safetensors.torch import save_file

from mmadashift import AdaShiftResNet
from mmadashift.checkpoints.reading import read_checkpoint
from mmadashift.errors import InputError
from mmadashift.upstream.safe_unpickling import torch_restricts_unpickling

from ..tiny import BACKBONE, assert_same_weights


@pytest.fixture
def weights():
    return AdaShiftResNet(**BACKBONE).state_dict()


@pytest.fixture
def url(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{web.server_port}/"
        web.shutdown()


def started_from(source, **init_cfg):
    init_cfg = dict(type="Pretrained", checkpoint=source, **init_cfg)
    model = AdaShiftResNet(**BACKBONE, init_cfg=init_cfg)
    model.init_weights()
    return model.state_dict()


@pytest.mark.parametrize("stated", [{}, dict(prefix="backbone")])
@pytest.mark.parametrize("wrapper", [None, "state_dict", "model"])
@pytest.mark.parametrize("prefix", ["", "backbone.", "module.", "module.backbone."])
def test_key_prefixes_and_wrappers(weights, prefix, wrapper, stated):
    stored = {prefix + key: value for key, value in weights.items()}
    torch.save({wrapper: stored} if wrapper else stored, "start.pth")
    assert_same_weights(started_from("start.pth", **stated), weights)


def test_another_prefix_must_be_stated(weights):
    torch.save({f"encoder.{key}": value for key, value in weights.items()}, "start.pth")
    with pytest.raises(InputError, match=r"start\.pth.*unloaded.*encoder\.conv1"):
        started_from("start.pth")
    assert_same_weights(started_from("start.pth", prefix="encoder"), weights)


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize(("name", "save"), [("a.pth", torch.save), ("a.safetensors", save_file)])
def test_files_and_urls(weights, url, name, save, remote):
    save(weights, name)
    assert_same_weights(started_from(url + name if remote else name), weights)


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(InputError, match="pip install huggingface_hub"):
        read_checkpoint("hf://team/net")


@pytest.mark.parametrize("name", ["absent.pth", "cut.pth", "text.pth", "list.pth", "a.safetensors"])
def test_unusable_files_are_named(weights, name):
    torch.save(weights, "whole.pth")
    Path("cut.pth").write_bytes(Path("whole.pth").read_bytes()[:5000])
    Path("text.pth").write_text("<html>Not found</html>")
    Path("a.safetensors").write_text("<html>Not found</html>")
    torch.save([1, 2], "list.pth")
    with pytest.raises(InputError, match=name):
        read_checkpoint(name)


class TouchesAFile:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


@pytest.mark.skipif(not torch_restricts_unpickling(), reason="needs torch 2.6")
@pytest.mark.parametrize("remote", [False, True])
def test_a_checkpoint_runs_no_code(weights, url, remote):
    torch.save(dict(state_dict=weights, extra=TouchesAFile()), "a.pth")
    with pytest.raises(InputError, match="could run code"):
        read_checkpoint(url + "a.pth" if remote else "a.pth")
    assert not Path("touched").exists()


@pytest.mark.download
def test_default_weights_give_torchvisions_features():
    source = "hf://timm/resnet50.tv_in1k"
    stock = torchvision.models.resnet50().eval()
    stock.load_state_dict(read_checkpoint(source)["state_dict"])
    ours = AdaShiftResNet(50, "relu", init_cfg=dict(type="Pretrained", checkpoint=source)).eval()
    ours.init_weights()
    x = torch.randn(2, 3, 96, 96)
    torch.testing.assert_close(stock.fc(ours(x)[-1].mean((2, 3))), stock(x))
