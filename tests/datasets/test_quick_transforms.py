import copy

import cv2
import mmcv
import numpy as np
import pytest
from hypothesis import given, strategies as st
from mmengine.dataset import Compose
from mmengine.registry import init_default_scope

from mmadashift.datasets import quick_transforms
from mmadashift.datasets.random_state import seed_host

# With the most that a pixel may differ by. Pillow's blur rounds after each of its six passes.
STEPS = {
    "mmcv.RandomFlip": (dict(prob=0.7), 0),
    "mmdet.RandomFlip": (dict(prob=0.9, direction=["horizontal", "vertical", "diagonal"]), 0),
    "mmpretrain.RandomCrop": (dict(crop_size=(32, 40), padding=4, pad_val=(1, 2, 3)), 0),
    "mmseg.RandomFlip": (dict(prob=0.7), 0),
    "mmdet.PackDetInputs": ({}, 0),
    "mmseg.PackSegInputs": ({}, 0),
    "mmpretrain.PackInputs": ({}, 0),
    "mmpretrain.AutoContrast": (dict(prob=0.8), 0),
    "mmpretrain.Equalize": (dict(prob=0.8), 0),
    "mmpretrain.ColorJitter": (dict(brightness=0.4, contrast=0.4, saturation=0.4), 0),
    "mmpretrain.RandomResizedCrop": (
        dict(scale=(24, 40), backend="pillow", interpolation="bicubic"),
        2,
    ),
    "mmpretrain.GaussianBlur": (dict(prob=0.8, magnitude_range=(0, 2), magnitude_std="inf"), 3),
}


def test_the_table_is_covered():
    assert STEPS.keys() == quick_transforms._QUICK.keys()


@pytest.mark.parametrize("name", STEPS)
@given(seed=st.integers(0, 99), height=st.integers(30, 70), kind=st.sampled_from(range(4)))
def test_a_quick_transform_is_the_stock_one(name, seed, height, kind):
    scope, _, step = name.replace("mmcv.", "mmpretrain.").partition(".")
    init_default_scope(scope)
    stock = Compose([dict(STEPS[name][0], type=step)])
    quick_transforms.speed_up(quick := copy.deepcopy(stock))
    assert "transform" in vars(quick.transforms[0])
    noise = np.random.default_rng(seed).integers(30, 220, (height // 4, 12, 3), np.uint8)
    image = cv2.resize(noise, (50, height))
    image = [image, image, mmcv.imflip(image), image[5:, 3:]][kind]
    outputs = []
    for pipeline in (quick, stock):
        seed_host(seed)
        results = pipeline(dict(img=image, img_shape=image.shape[:2], seg_fields=[]))
        pixels = np.asarray(results.get("img", results.get("inputs")))
        facts = [results.get(key) for key in ("img_shape", "flip", "flip_direction")]
        outputs.append((pixels, *facts, np.random.rand()))
    (actual, *others), (expected, *stock_others) = outputs
    assert (actual.dtype, actual.shape, others) == (expected.dtype, expected.shape, stock_others)
    errors = abs(actual.astype(int) - expected)
    assert errors.max() <= STEPS[name][1]
    assert errors.mean() < 0.5
