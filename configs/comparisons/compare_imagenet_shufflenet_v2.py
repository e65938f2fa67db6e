_base_ = "../imagenet/imagenet_shufflenet_v2_adashift_ma.py"

rows = {
    "relu": dict(activation="relu", paper=69.4),
    "mish": dict(activation="mish", paper=70.5),
    "smu-1": dict(activation="smu-1", paper=71.2),
    "smu": dict(activation="smu", paper=71.9),
    "meta-acon": dict(activation="meta-acon", paper=72.1),
    "adashift-ma": dict(activation="adashift-ma", paper=72.3),
}
