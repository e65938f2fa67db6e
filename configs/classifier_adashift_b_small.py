# classifier_adashift_b for a laptop: ResNet-18.
_base_ = "classifier_adashift_b.py"

model = dict(
    backbone=dict(depth=18, init_cfg=dict(checkpoint="hf://timm/resnet18.tv_in1k")),
    head=dict(in_channels=512),
)
