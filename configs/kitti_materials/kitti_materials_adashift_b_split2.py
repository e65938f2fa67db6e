_base_ = "../kitti_materials_adashift_b.py"

train_dataloader = dict(dataset=dict(split=2))
val_dataloader = dict(dataset=dict(split=2))
test_dataloader = val_dataloader
