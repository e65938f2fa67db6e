"""`mmadashift.load`, and what its model predicts."""

import json
import re
import shutil
from pathlib import Path

import mmengine
import numpy as np
import pytest
import torch
from mmengine.registry import DefaultScope, init_default_scope
from PIL import ExifTags, Image
from pycocotools.mask import decode

import mmadashift

from ..tiny import ROOT, run, run_python


@pytest.fixture(scope="module")
def models():
    return {}


@pytest.fixture
def model(project, models):
    if project.task not in models:
        models[project.task] = mmadashift.load(project.checkpoint, device="cpu")
    return models[project.task]


def numbers(result):
    if hasattr(result, "boxes"):
        return np.column_stack([result.boxes, result.scores, result.labels])
    if hasattr(result, "mask"):
        return result.mask
    return np.array([(each.label, each.score) for each in result.top_classes])


def assert_same(result, expected):
    np.testing.assert_allclose(numbers(result), numbers(expected), rtol=1e-4, atol=1e-3)


def test_a_checkpoint_alone_gives_what_the_test_loop_does_with_the_config(project, capsys):
    assert project.test(project.checkpoint, "--out", "raw.pkl") == 0
    shutil.copy(project.checkpoint, "moved.pth")
    init_default_scope("mmengine")
    state, _ = torch.get_rng_state(), capsys.readouterr()
    model = mmadashift.load("moved.pth")
    for raw in mmengine.load("raw.pkl"):
        result = model.predict(raw["img_path"])
        if found := raw.get("pred_instances"):
            np.testing.assert_allclose(result.boxes, found["bboxes"], atol=1e-3)
            np.testing.assert_allclose(result.scores, found["scores"], rtol=1e-4)
            assert result.names == [("disc", "square", "triangle")[i] for i in found["labels"]]
        elif found := raw.get("pred_sem_seg"):
            np.testing.assert_array_equal(result.mask, found["data"][0])
        else:
            scores = [each.score for each in result.top_classes]
            np.testing.assert_allclose(scores, raw["pred_score"].topk(5).values, rtol=1e-4)
            assert result.top_classes[0].name == model.classes[raw["pred_label"]]
    assert DefaultScope.get_current_instance().scope_name == "mmengine"
    assert torch.equal(torch.get_rng_state(), state)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P", "I;16", "sideways"])
def test_an_array_and_a_pil_image_give_what_their_file_does(mode, project, model):
    image = Image.open(project.val_images[0]).convert("RGB").crop((0, 0, 70, 45))
    exif = Image.Exif()
    if mode == "sideways":
        exif[ExifTags.Base.Orientation] = 6
        image.save(file := "a.jpg", exif=exif)
    elif mode == "I;16":
        Image.fromarray(257 * np.uint16(image.convert("L"))).save(file := "a.png")
    else:
        image.convert(mode).save(file := "a.png")
    expected = model.predict(Path(file))
    assert expected.image.shape == ((70, 45, 3) if mode == "sideways" else (45, 70, 3))
    assert_same(model.predict(Image.open(file)), expected)
    if mode in ("RGB", "RGBA", "L"):
        assert_same(model.predict(np.asarray(Image.open(file))), expected)


def test_a_list_goes_in_batches_that_change_no_answer(project, model, monkeypatch):
    image = np.asarray(Image.open(project.val_images[0]).convert("RGB"))
    images = [image, image[:40, :20], image[::-1], image[:, ::-1], image[5:45, :20]]
    singles, sizes, step = [model.predict(each) for each in images], [], model.module.test_step
    monkeypatch.setattr(
        model.module, "test_step", lambda batch: sizes.append(len(batch["inputs"])) or step(batch)
    )
    for result, single in zip(model.predict(images), singles, strict=True):
        assert_same(result, single)
    assert sizes == ([5] if project.task == "imagenet" else [3, 2])
    assert model.predict([]) == []
    if project.task == "retinanet":  # It pads these two to one size, in company or not.
        pair = [image, image[:40, :30]]
        for result, single in zip(model.predict(pair), map(model.predict, pair), strict=True):
            assert_same(result, single)
        assert sizes[2:] == [2, 1, 1]


@pytest.mark.parametrize("project", ["imagenet"], indirect=True)
def test_a_stream_may_reuse_its_buffer(model):
    def frames(buffer):
        for shade in (10, 200):
            buffer[:] = shade
            yield buffer

    results = model.stream(frames(np.zeros((8, 8, 3), np.uint8)))
    assert [each.image.mean() for each in results] == [10, 200]


def test_a_result_draws_itself_and_becomes_json(project, model):
    result = model.predict(project.val_images[0], score_thr=0)
    before = result.image.copy()
    assert np.any(result.draw().resize(before.shape[1::-1]) != before)
    np.testing.assert_array_equal(result.image, before)
    content = json.loads(result.to_json())
    assert content["image"] == str(project.val_images[0])
    if project.task == "kitti_materials":
        pieces = [each["label"] * decode(each["mask"]) for each in content["classes"]]
        np.testing.assert_array_equal(sum(pieces), result.mask)
        with pytest.raises(AttributeError, match=r"no boxes\. It has mask"):
            result.boxes  # noqa: B018
    if project.task == "retinanet":
        assert [each["box"] for each in content["detections"]] == result.boxes.tolist()
        best = model.predict(project.val_images[0], score_thr=float(result.scores[1]))
        np.testing.assert_array_equal(best.boxes, result.boxes[:2])


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((8, 8, 3)), "float64 pixels"),
        (np.zeros((3, 8, 8), np.uint8), "(3, 8, 8)"),
        (np.zeros((2, 8, 8, 3), np.uint8), "as a list"),
        (np.zeros((0, 8, 3), np.uint8), "(0, 8, 3)"),
        (torch.zeros(3, 8, 8), "not a Tensor"),
        ([None], "not a NoneType"),
        (None, "This is a NoneType"),
        ("absent.jpg", "absent.jpg does not exist"),
        (".", "is a folder"),
        (np.zeros((1, 9000, 3), np.uint8), "fails on an image, of 9000×1 pixels"),
    ],
)
@pytest.mark.parametrize("project", ["retinanet"], indirect=True)
def test_a_bad_image_is_named(image, message, model):
    with pytest.raises(mmadashift.InputError, match=re.escape(message)):
        model.predict(image)


def test_a_loader_with_options_of_its_own_reads_an_array_too(projects):
    project = projects["imagenet"]
    cfg = project.whole_config()
    cfg.test_dataloader.dataset.pipeline[0].imdecode_backend = "pillow"
    cfg.dump("pillow.py")
    model, image = mmadashift.load(project.checkpoint, config="pillow.py"), project.val_images[0]
    assert_same(model.predict(Image.open(image)), model.predict(image))


def test_a_training_checkpoint_of_0_3_0_needs_no_config(projects):
    released, image = ROOT / "tests/checkpoints/released", projects["imagenet"].val_images[0]
    file = released / "format_2_run/epoch_1.pth"
    Path("saved.py").write_text(torch.load(file)["meta"]["cfg"])
    expected = mmadashift.load(file, config="saved.py").predict(image)
    assert_same(mmadashift.load(file).predict(image), expected)
    with pytest.raises(mmadashift.InputError, match=r"(?s)does not describe its model.*config="):
        mmadashift.load(released / "format_2.safetensors")


def test_a_model_that_cannot_be_described_says_so_and_keeps_its_config(projects, capsys):
    project = projects["imagenet"]
    steps = project.whole_config().test_dataloader.dataset.pipeline
    steps.insert(1, dict(type="RandomGrayscale", prob=0.0))
    options = [f"test_dataloader.dataset.pipeline={steps}", "train_cfg.max_epochs=1"]
    assert project.train("--cfg-options", *options) == 0
    out = capsys.readouterr().out
    assert "will need its config: the pipeline has the step RandomGrayscale" in out
    assert "predict work/tiny_imagenet.py work/best" in out
    assert run("predict", "work/epoch_1.pth", project.val_images[0]) == 1
    assert "the step RandomGrayscale" in capsys.readouterr().err


@pytest.mark.slow
def test_a_type_checker_knows_every_export():
    pytest.importorskip("mypy")
    lines = ["import mmadashift", "model = mmadashift.load('a.pth')"]
    lines += [f"reveal_type(mmadashift.{name})" for name in mmadashift.__all__]
    lines += ["reveal_type(model.predict('a').names)", "reveal_type(model.predict(['a']))"]
    Path("program.py").write_text("\n".join([*lines, "model.predict('a').boxs"]))
    out = run_python("-m", "mypy", "--ignore-missing-imports", "program.py").stdout
    types = re.findall(r'Revealed type is "(.*)"', out.replace("builtins.", ""))
    assert len(types) == len(mmadashift.__all__) + 2
    assert "Any" not in types
    assert types[-2:] == ["list[str]", "list[mmadashift.tasks.results.base.Result]"]
    (error,) = re.findall("error: (.*)", out)
    assert 'no attribute "boxs"' in error
