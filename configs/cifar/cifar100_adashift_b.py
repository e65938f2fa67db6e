# The bottleneck ResNet-56 on CIFAR-100, 350 epochs: the setting of the paper's ablations.
_base_ = ["../_base_/cifar.py", "../_base_/classification.py", "../_base_/runtime.py"]

model = dict(
    type="ImageClassifier",
    backbone=dict(type="AdaShiftResNetCIFAR", depth=56, act_cfg="adashift-b", out_indices=(2,)),
    neck=dict(type="GlobalAveragePooling"),
    head=dict(type="LinearClsHead", in_channels=256, num_classes=100),
)

optim_wrapper = dict(
    optimizer=dict(type="SGD", lr=0.1, momentum=0.9, weight_decay=5e-4),
    paramwise_cfg=dict(flat_decay_mult=0.0),
)
auto_scale_lr = dict(enable=True, base_batch_size=256)

# The cosine ends with train_cfg.max_epochs.
param_scheduler = [dict(type="CosineAnnealingLR", eta_min_ratio=1e-5)]
train_cfg = dict(by_epoch=True, max_epochs=350, val_interval=1)
