"""No score comes from an image that the model was trained on, or was chosen by."""

import shutil
from pathlib import Path

import mmengine
import pytest
import torch

from mmadashift import ClassificationFolder

from ..datasets.exports import NAMES, export, write, yolo
from ..datasets.test_class_layouts import COLOURS, write_colours
from ..tiny import run
from .test_own_data import HEADS, folder_for, recipe, train


def scored(checkpoint, root, *options):
    assert run("test", checkpoint, "--data-root", root, "--out", "out.pkl", *options) == 0
    paths = (Path(each["img_path"]) for each in mmengine.load("out.pkl"))
    return sorted(path.relative_to(Path(root).absolute()).as_posix() for path in paths)


def held_out():
    return sorted(Path("work/validation_split.txt").read_text().splitlines())


def test_copies_stay_on_one_side_of_a_made_split():
    write_colours("data", 10)
    for file in list(Path("data").rglob("*.png")):
        for copy in (f"{file.stem} (1).png", f"z{file.stem}.png"):
            shutil.copy(file, file.with_name(copy))
    train, val = (
        [Path(data.get_data_info(at)["img_path"]).read_bytes() for at in range(len(data))]
        for data in (ClassificationFolder("data", split) for split in ("train", "val"))
    )
    assert (len(train), len(val)) == (72, 18)
    assert not {*train} & {*val}


@pytest.mark.parametrize("layout", ["found", "named"])
def test_copies_in_a_given_validation_are_counted_and_not_scored(layout, capsys):
    config = recipe("classifier")
    for split in ("train", "val"):
        write_colours(f"data/{split}", 2)
    shutil.copy("data/train/red/0.png", "data/val/red/copy.png")
    if layout == "named":
        cfg = mmengine.Config.fromfile(config)
        for loader, split in dict(train="train", val="val", test="val").items():
            steps = cfg[f"{loader}_dataloader"].dataset.pipeline
            dataset = dict(type="CustomDataset", data_prefix=split, pipeline=steps)
            cfg[f"{loader}_dataloader"].dataset = dataset
        cfg.dump(config)
    assert run("check-data", config, "--data-root", "data") == 0
    assert train(config, "data") == 0
    assert capsys.readouterr().out.count("Images: train 6, val 6") == 2
    # The checkpoint knows the copy even where the training images are absent.
    shutil.copytree("data/val", "alone")
    assert len(scored("work/best.pth", "alone")) == 6
    assert "1 image files are identical to training images" in capsys.readouterr().out

    shutil.rmtree("data/val")
    shutil.copytree("data/train", "data/val")
    assert train(config, "data", work_dir="other") == 1
    assert run("test", "work/best.pth", "--data-root", "data") == 1
    assert capsys.readouterr().err.count("All 6 images to be scored are identical") == 2


def test_a_benchmarks_split_stays_as_published(projects, capsys):
    project = projects["imagenet"]
    shutil.copytree(project.data, "data")
    trained, validated = (next(Path("data", split).rglob("*.JPEG")) for split in ("train", "val"))
    shutil.copy(trained, validated)
    assert project.train("--data-root", "data", "--work-dir", "work") == 0
    assert "identical" not in capsys.readouterr().out


def test_the_test_split_stays_unseen_until_it_is_scored():
    write_colours("data/training_set")
    write_colours("data/test_set", 2)
    assert train(recipe("classifier"), "data") == 0
    assert [each.split("/")[0] for each in held_out()] == ["training_set"] * 3
    assert [each.split("/")[0] for each in scored("work/best.pth", "data")] == ["test_set"] * 6
    assert scored("work/best.pth", "data", "--split", "val") == held_out()


@pytest.mark.parametrize("name", HEADS)
def test_a_published_checkpoint_knows_its_split_and_no_name(name):
    root, _ = folder_for(name)
    assert train(recipe(name), root) == 0
    assert run("publish", "work/best.pth", "elsewhere/model.pth") == 0
    (published,) = Path("elsewhere").glob("*.pth")
    assert not any(Path(each).name.encode() in published.read_bytes() for each in held_out())
    assert scored(published, root.rename("moved")) == held_out()
    # Other images under the same names.
    images = [each for each in Path("moved").rglob("*.png") if "masks" not in each.parts]
    for image in images:
        image.write_bytes(image.read_bytes() + b"\0")
    assert len(scored(published, "moved")) == len(images)


def test_a_run_of_0_4_0_resumes_with_its_classes_and_its_split(capsys):
    """It sorted the classes, and validated on test/ where there was no val/."""
    config, root = recipe("retinanet"), export(yolo)
    declaration = f"train: train/images\nval: val/images\nnames: {NAMES}"
    write(root / "data.yaml", declaration)
    by_name = f"train_dataloader.dataset.metainfo.classes=[{','.join(sorted(NAMES))}]"
    assert train(config, root, "--cfg-options", by_name) == 0
    checkpoint = torch.load("work/epoch_1.pth")
    checkpoint["meta"]["mmadashift"].update(version="0.4.0")
    del checkpoint["meta"]["mmadashift"]["split"]
    torch.save(checkpoint, "work/epoch_1.pth")
    write(root / "data.yaml", declaration.replace("val:", "test:"))
    for epochs in (2, 3):
        capsys.readouterr()
        assert train(config, root, "--resume", "--epochs", epochs) == 0
        assert "Images: train 8, val 3" in capsys.readouterr().out
        meta = torch.load(f"work/epoch_{epochs}.pth")["meta"]
        assert list(meta["dataset_meta"]["classes"]) == sorted(NAMES)


def test_a_resumed_run_keeps_its_split_when_the_data_has_grown():
    config = recipe("classifier")
    write_colours("data")
    assert train(config, "data") == 0
    before = held_out()
    Path("work/validation_split.txt").unlink()
    write_colours("data", 20, COLOURS)
    assert train(config, "data", "--resume", "--epochs", 2) == 0
    assert held_out() == before
