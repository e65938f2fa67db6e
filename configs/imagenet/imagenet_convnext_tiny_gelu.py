# The control: it differs from imagenet_convnext_tiny_adashift_x.py in the activation alone.
_base_ = "imagenet_convnext_tiny_adashift_x.py"

model = dict(backbone=dict(act_cfg="gelu"))
