custom_imports = dict(imports=["mmadashift"])
runner_type = "AdaShiftRunner"
randomness = dict(seed=0, deterministic=True)
channels_last = True
# Training on a GPU is in mixed precision. Validation and the CPU stay in fp32.
mixed_precision = "gpu"
