# RetinaNet's SGD recipe and frozen BatchNorm on two CPU cores: one class, ResNet-18, a narrow head.
_base_ = "../retinanet_adashift_b.py"

model = dict(
    backbone=dict(depth=18, init_cfg=dict(checkpoint="hf://timm/resnet18.tv_in1k")),
    neck=dict(in_channels=[64, 128, 256, 512], out_channels=64, num_outs=4),
    bbox_head=dict(
        num_classes=1,
        in_channels=64,
        feat_channels=64,
        stacked_convs=1,
        anchor_generator=dict(octave_base_scale=3, strides=[8, 16, 32, 64]),
    ),
)

person = dict(metainfo=dict(classes=("person",)))
_base_.train_dataloader.dataset.pipeline[2].scale = (256, 192)
_base_.val_dataloader.dataset.pipeline[1].scale = (256, 192)
_base_.test_dataloader.dataset.pipeline[1].scale = (256, 192)
train_dataloader = val_dataloader = test_dataloader = dict(num_workers=0, dataset=person)

train_cfg = dict(val_interval=4)
# The published runs have the whole warm-up of 500 steps.
recipe_length = None
default_hooks = dict(checkpoint=dict(interval=4, max_keep_ckpts=1))

rows = {
    "relu": dict(activation="relu"),
    "adashift-b": dict(activation="adashift-b"),
    "no-shift": dict(activation="silu"),
    # An unmatched start is refused unless BatchNorm can adapt.
    "unmatched": dict(
        activation="adashift-b",
        options={"model.backbone.match": False, "model.backbone.norm_eval": False},
    ),
}
