# ResNet-18 with fractional ReLU on CIFAR-10, 200 epochs. The source gives no recipe.
_base_ = "cifar100_adashift_b.py"

model = dict(
    backbone=dict(depth=18, act_cfg="fractional-relu", out_indices=(3,)),
    head=dict(in_channels=512, num_classes=10),
)

data_root = "data/cifar10"
data_preprocessor = dict(mean=[125.3, 123.0, 113.9], std=[63.0, 62.1, 66.7])
train_dataloader = dict(batch_size=128, dataset=dict(data_root=data_root, num_classes=10))
val_dataloader = test_dataloader = dict(dataset=dict(data_root=data_root, num_classes=10))

auto_scale_lr = dict(base_batch_size=128)
train_cfg = dict(max_epochs=200)
