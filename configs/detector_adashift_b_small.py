# detector_adashift_b for a laptop: ResNet-18 and a narrow head, at 320 pixels.
_base_ = "detector_adashift_b.py"

model = dict(
    backbone=dict(depth=18, init_cfg=dict(checkpoint="hf://timm/resnet18.tv_in1k")),
    neck=dict(in_channels=[64, 128, 256, 512], out_channels=96),
    bbox_head=dict(
        in_channels=96,
        feat_channels=96,
        stacked_convs=2,
        anchor_generator=dict(octave_base_scale=3),
    ),
)

size = (320, 320)
_base_.train_dataloader.dataset.pipeline[2].scale = size
_base_.train_dataloader.dataset.pipeline[3].crop_size = size
_base_.train_dataloader.dataset.pipeline[7].size = size
_base_.val_dataloader.dataset.pipeline[1].scale = size
_base_.val_dataloader.dataset.pipeline[2].size = size
_base_.test_dataloader.dataset.pipeline[1].scale = size
_base_.test_dataloader.dataset.pipeline[2].size = size

optim_wrapper = dict(optimizer=dict(lr=3e-4))
