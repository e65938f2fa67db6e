_base_ = "../cifar/cifar100_adashift_b.py"

rows = {
    "relu": dict(activation="relu", paper=74.4),
    "tanh": dict(activation="tanh", paper=72.3),
    "silu": dict(activation="silu", paper=75.3),
    "swish": dict(activation="swish", paper=74.8),
    "acon-c": dict(activation="acon-c", paper=74.1),
    "meta-acon": dict(activation="meta-acon", paper=75.7),
    "smu-1": dict(activation="smu-1", paper=74.7),
    "smu": dict(activation="smu", paper=74.9),
    "adashift-b": dict(activation="adashift-b", paper=76.5),
    "adashift-ma": dict(activation="adashift-ma", paper=77.0),
}
