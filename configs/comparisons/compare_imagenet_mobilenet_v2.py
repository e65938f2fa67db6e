_base_ = "../imagenet/imagenet_mobilenet_v2_adashift_ma.py"

rows = {
    "relu6": dict(activation="relu6", paper=72.1),
    "acon-c": dict(activation="acon-c", paper=73.6),
    "pwlu": dict(activation="pwlu", paper=74.7),
    "meta-acon": dict(activation="meta-acon", paper=75.0),
    "adashift-ma": dict(activation="adashift-ma", paper=75.7),
}
