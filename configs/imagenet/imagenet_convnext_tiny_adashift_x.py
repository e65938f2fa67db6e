# ConvNeXt-T for 300 epochs, by mmpretrain's recipe.
_base_ = "mmpretrain::convnext/convnext-tiny_32xb128_in1k.py"

# Not from _base_/runtime.py: two bases may not both set randomness.
custom_imports = dict(imports=["mmadashift"])
runner_type = "AdaShiftRunner"
randomness = dict(seed=0, deterministic=True)

model = dict(backbone=dict(type="AdaShiftConvNeXt", act_cfg="adashift-x"))

auto_scale_lr = dict(enable=True)
default_hooks = dict(checkpoint=dict(max_keep_ckpts=3))
