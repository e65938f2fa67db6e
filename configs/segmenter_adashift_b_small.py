# segmenter_adashift_b for a laptop: ResNet-18 and a narrow head, at 256 pixels.
_base_ = "segmenter_adashift_b.py"

model = dict(
    data_preprocessor=dict(size=(256, 256)),
    backbone=dict(depth=18, init_cfg=dict(checkpoint="hf://timm/resnet18.tv_in1k")),
    decode_head=dict(in_channels=[64, 128, 256, 512], channels=128),
)

scale = (1024, 256)
_base_.train_dataloader.dataset.pipeline[2].scale = scale
_base_.train_dataloader.dataset.pipeline[3].crop_size = (256, 256)
_base_.val_dataloader.dataset.pipeline[1].scale = scale
_base_.test_dataloader.dataset.pipeline[1].scale = scale
