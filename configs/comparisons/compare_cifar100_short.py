# What two CPU cores can afford: the smallest CIFAR ResNet for 4 epochs.
_base_ = "../cifar/cifar100_adashift_b.py"

model = dict(backbone=dict(depth=11))

train_dataloader = dict(batch_size=64, num_workers=0)
val_dataloader = test_dataloader = dict(batch_size=64, num_workers=0)
auto_scale_lr = dict(base_batch_size=64)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.1, by_epoch=False, end=100),
    dict(type="CosineAnnealingLR", eta_min_ratio=1e-5, convert_to_iter_based=True),
]
train_cfg = dict(max_epochs=4)

paper_setting = "ResNet-56, 350 epochs"
rows = {
    "relu": dict(activation="relu", paper=74.4),
    "silu": dict(activation="silu", paper=75.3),
    "adashift-b": dict(activation="adashift-b", paper=76.5),
    "adashift-ma": dict(activation="adashift-ma", paper=77.0),
    "fractional-relu": dict(activation="fractional-relu"),
}
