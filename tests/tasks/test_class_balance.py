import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.registry import RUNNERS
from PIL import Image
from torch.nn import functional

from mmadashift.config.data import set_data_root
from mmadashift.errors import InputError
from mmadashift.tasks.segmentation.class_balance import BalancedCrossEntropyLoss, ClassBalanceHook

from ..tiny import write_kitti


@pytest.fixture
def cfg(projects, tmp_path):
    write_kitti(tmp_path)
    cfg = Config.fromfile(projects["kitti_materials"].config)
    cfg.work_dir = "work"
    set_data_root(cfg, str(tmp_path))
    return cfg


def test_loss_is_torchs_weighted_cross_entropy():
    logits, label = torch.randn(2, 3, 8, 8), torch.randint(3, (2, 8, 8))
    label[0, :3] = 255
    loss = BalancedCrossEntropyLoss()
    loss.set_pixel_counts(torch.tensor([70, 30, 0]))
    weight = 1 / torch.tensor([1.72, 1.32, 1.02]).log()
    expected = functional.cross_entropy(logits, label, weight, ignore_index=255)
    torch.testing.assert_close(loss(logits, label), expected)
    assert loss(logits, torch.full_like(label, 255)) == 0


def test_hook_measures_the_training_masks(cfg, tmp_path):
    del cfg.train_dataloader.dataset.pipeline[3:5]  # Without resizing and cropping.
    runner = RUNNERS.build(cfg)
    np.random.seed(5)
    ClassBalanceHook().before_train(runner)
    assert np.random.rand() == np.random.RandomState(5).rand()

    masks = np.stack([Image.open(tmp_path / f"train/semantic/{i:06}.png") for i in range(4)])
    shares = np.bincount(masks[masks != 255], minlength=20) / (masks != 255).sum()
    measured = runner.model.decode_head.loss_decode.class_weight.cpu()
    np.testing.assert_allclose(measured, 1 / np.log(1.02 + shares), rtol=1e-5)


def test_a_mask_beyond_the_classes_is_named(cfg, tmp_path):
    Image.new("L", (120, 48), 20).save(tmp_path / "train/semantic/000002.png")
    with pytest.raises(InputError, match=r"000002\.png holds the value 20"):
        RUNNERS.build(cfg).train()


def test_a_head_for_other_classes_is_refused(cfg):
    cfg.model.decode_head.num_classes = 11
    with pytest.raises(InputError, match="num_classes=20"):
        RUNNERS.build(cfg).train()


def test_the_loss_refuses_a_label_beyond_the_classes():
    with pytest.raises(InputError, match="holds the value 3"):
        BalancedCrossEntropyLoss()(torch.randn(1, 3, 1, 3), torch.tensor([[[0, 255, 3]]]))
