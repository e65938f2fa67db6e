_base_ = "imagenet_mobilenet_v2_adashift_ma.py"

model = dict(backbone=dict(type="AdaShiftShuffleNetV2"), head=dict(in_channels=1024))
