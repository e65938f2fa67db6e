# Fine-tuning from ReLU weights on two CPU cores: ResNet-18, a narrow head, 24 epochs, small crops.
_base_ = "../examples/camvid_adashift_b.py"

model = dict(
    data_preprocessor=dict(size=(192, 192)),
    backbone=dict(depth=18, init_cfg=dict(checkpoint="hf://timm/resnet18.tv_in1k")),
    decode_head=dict(in_channels=[64, 128, 256, 512], channels=128),
)

_base_.train_dataloader.dataset.pipeline[3].scale = [(8192, 270), (8192, 450)]
_base_.train_dataloader.dataset.pipeline[4].crop_size = (192, 192)
train_dataloader = val_dataloader = test_dataloader = dict(num_workers=0)

optim_wrapper = dict(optimizer=dict(lr=2e-4))
auto_scale_lr = dict(base_batch_size=6)
_base_.param_scheduler[0].end = 1
train_cfg = dict(max_epochs=24, val_interval=6)
default_hooks = dict(checkpoint=dict(interval=6, max_keep_ckpts=1))

rows = {
    "relu": dict(activation="relu"),
    "adashift-b": dict(activation="adashift-b"),
    "no-shift": dict(activation="silu"),
    "unmatched": dict(activation="adashift-b", options={"model.backbone.match": False}),
}
