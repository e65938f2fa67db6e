# The control: it differs from retinanet_adashift_b.py in the activation alone.
_base_ = "retinanet_adashift_b.py"

model = dict(backbone=dict(act_cfg=dict(type="ReLU")))
