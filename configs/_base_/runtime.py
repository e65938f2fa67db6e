custom_imports = dict(imports=["mmadashift"])
runner_type = "AdaShiftRunner"
randomness = dict(seed=0, deterministic=True)
