import os
import pickle
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from mmadashift import CIFARDataset
from mmadashift.errors import InputError

from ..sampling import slow
from ..tiny import run

PIPELINE = [dict(type="LoadCIFARImage"), dict(type="mmpretrain.PackInputs")]
LAYOUTS = {
    10: ("cifar-10-batches-py", [f"data_batch_{i}" for i in range(1, 6)], "test_batch", "labels"),
    100: ("cifar-100-python", ["train"], "test", "fine_labels"),
}


def write_cifar(classes):
    """One image per class and split in each form. Returns the RGB images, as planes."""
    folder, train, test, key = LAYOUTS[classes]
    planes = np.random.default_rng(0).integers(0, 256, (classes, 3, 32, 32), dtype=np.uint8)
    Path("unpacked", folder).mkdir(parents=True)
    batches = dict(zip(train, np.split(np.arange(classes), len(train)), strict=True))
    for name, labels in (batches | {test: np.arange(classes)}).items():
        batch = {"data": planes[labels].reshape(-1, 3072), key: labels.tolist()}
        Path("unpacked", folder, name).write_bytes(pickle.dumps(batch, protocol=2))
    Path("packed").mkdir()
    with tarfile.open(f"packed/cifar-{classes}-python.tar.gz", "w:gz") as archive:
        archive.add(f"unpacked/{folder}", folder)
    for split in ("train", "test"):
        for label, image in enumerate(planes):
            Path(f"images/{split}/{label:03}").mkdir(parents=True)
            Image.fromarray(image.transpose(1, 2, 0)).save(f"images/{split}/{label:03}/0.png")
    return planes


@pytest.mark.parametrize("classes", LAYOUTS)
@pytest.mark.parametrize("split", ["train", "test"])
def test_every_form_gives_the_same_images(classes, split):
    bgr = torch.from_numpy(write_cifar(classes)).flip(1)
    inner = [f"packed/cifar-{classes}-python.tar.gz", f"unpacked/{LAYOUTS[classes][0]}"]
    for root in ["packed", "unpacked", "images", *inner]:
        dataset = CIFARDataset(root, classes, split, pipeline=PIPELINE)
        samples = [dataset[index] for index in range(len(dataset))]
        assert torch.equal(torch.stack([sample["inputs"] for sample in samples]), bgr), root
        assert dataset.get_gt_labels().tolist() == list(range(classes))
        assert len(dataset.CLASSES) == classes


def test_a_cut_archive_is_named():
    write_cifar(10)
    os.truncate("packed/cifar-10-python.tar.gz", 5000)
    with pytest.raises(InputError, match=r"python\.tar\.gz is not a whole CIFAR-10 archive"):
        CIFARDataset("packed", 10)


def test_an_archive_runs_no_code():
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    Path("train").write_bytes(pickle.dumps(MakesAFolder()))
    with pytest.raises(InputError, match="mkdir"):
        CIFARDataset(".")
    assert not Path("ran").exists()


def test_folders_that_would_shift_the_labels_are_refused():
    write_cifar(10)
    with pytest.raises(InputError, match="10 class folders, but the config has 100"):
        CIFARDataset("images")
    shutil.rmtree("images/test/003")
    with pytest.raises(InputError, match="only one of them has 003"):
        CIFARDataset("images", 10, "test")


@pytest.mark.parametrize("root", ["packed", slow("images")])
def test_a_row_trains_tests_and_predicts(root):
    write_cifar(100)
    row = ["compare_cifar100_gates", "--row", "ma-gelu"]
    options = ["--cfg-options", "model.backbone.depth=11", "train_cfg.max_epochs=1"]
    options += [f"{split}_dataloader.num_workers=0" for split in ("train", "val", "test")]
    assert run("train", *row, "--data-root", root, *options) == 0
    work_dir = Path("work_dirs/compare_cifar100_gates/ma-gelu")
    checkpoint, saved_config = work_dir / "epoch_1.pth", work_dir / "compare_cifar100_gates.py"
    one_image = ["--cfg-options", "test_dataloader.dataset.indices=1"]
    assert run("test", saved_config, checkpoint, "--show-dir", "shown", *one_image) == 0
    assert Path("shown/0_drawn.png").is_file()
    Image.new("RGB", (70, 50)).save("photo.jpg")
    assert run("predict", *row, checkpoint, "photo.jpg", *options) == 0
    assert run("predict", *row[:2], "ma-mish", checkpoint, "photo.jpg", *options) == 1


def test_missing_data_shows_the_layouts(capsys):
    assert run("train", "cifar100_adashift_b") == 1
    assert "cifar-100-python.tar.gz" in capsys.readouterr().err
