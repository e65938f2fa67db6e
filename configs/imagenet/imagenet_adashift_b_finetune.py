# A whole ReLU ResNet-50 classifier, fine-tuned under AdaShift-B for 30 epochs.
_base_ = "../imagenet_adashift_b.py"

load_from = _base_.relu_imagenet_weights.checkpoint
# As in the paper, the model loses its answers at first and relearns them.
model = dict(backbone=dict(match=False))

optim_wrapper = dict(optimizer=dict(lr=0.03))
# The cosine ends with train_cfg.max_epochs.
param_scheduler = [
    dict(type="LinearLR", start_factor=1e-4 / 0.03, end=6),
    dict(type="CosineAnnealingLR", eta_min_ratio=1e-5 / 0.03),
]
train_cfg = dict(max_epochs=30)
