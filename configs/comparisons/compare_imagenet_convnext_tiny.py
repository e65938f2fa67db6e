_base_ = "../imagenet/imagenet_convnext_tiny_adashift_x.py"

rows = {
    "gelu": dict(activation="gelu", paper=82.1),
    "adashift-x": dict(activation="adashift-x", paper=82.8),
}
