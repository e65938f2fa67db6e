# The control: it differs from imagenet_adashift_b.py in the activation alone.
_base_ = "imagenet_adashift_b.py"

model = dict(backbone=dict(act_cfg=dict(type="ReLU")))
