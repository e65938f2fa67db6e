# The control: it differs from kitti_materials_adashift_b.py in the activation alone.
_base_ = "kitti_materials_adashift_b.py"

model = dict(backbone=dict(act_cfg=dict(type="ReLU")))
