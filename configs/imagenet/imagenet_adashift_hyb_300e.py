_base_ = "imagenet_adashift_b_300e.py"

model = dict(
    backbone=dict(act_cfg="adashift-hyb", drop_path_rate=0.05),
    head=dict(init_cfg=dict(type="Normal", layer="Linear", std=0.02)),
)
