# The source reports 95.08 for "fractional" without naming the family, and quotes 93.02 for ReLU.
_base_ = "../cifar/cifar10_fractional_relu.py"

rows = {
    "relu": dict(activation="relu"),
    **{
        f"fractional-{family}": dict(activation=f"fractional-{family}")
        for family in ["relu", "softplus", "tanh", "swish", "two-parameter"]
    },
}
