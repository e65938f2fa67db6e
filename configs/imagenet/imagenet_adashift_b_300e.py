# ResNet-50 for 300 epochs, by recipe A2 of "ResNet strikes back" (Wightman et al. 2021).
_base_ = "../imagenet_adashift_b.py"

# A2 has drop-path, but the authors' AdaShift-B network never applies it.
model = dict(
    head=dict(loss=dict(label_smooth_val=0.0, use_sigmoid=True)),
    train_cfg=dict(augments=[dict(type="Mixup", alpha=0.1), dict(type="CutMix", alpha=1.0)]),
)
data_preprocessor = dict(num_classes=1000)

train_dataloader = dict(
    batch_size=128,
    sampler=dict(type="RepeatAugSampler", num_repeats=3),
    # No random erasing.
    dataset=dict(pipeline=[*_base_.train_dataloader.dataset.pipeline[:4], dict(type="PackInputs")]),
)
# A crop ratio of 0.95.
_base_.val_dataloader.dataset.pipeline[1].scale = 236
_base_.test_dataloader.dataset.pipeline[1].scale = 236

optim_wrapper = dict(optimizer=dict(_delete_=True, type="Lamb", lr=5e-3, weight_decay=0.02))
auto_scale_lr = dict(base_batch_size=2048)

param_scheduler = [
    dict(type="LinearLR", start_factor=1e-4, end=5, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", eta_min_ratio=2e-4, convert_to_iter_based=True),
]
train_cfg = dict(max_epochs=300)
