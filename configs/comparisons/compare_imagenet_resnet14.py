_base_ = ["../imagenet_adashift_b.py", "../_base_/resnet_rows.py"]

model = dict(backbone=dict(depth=14))
