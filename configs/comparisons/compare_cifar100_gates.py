# Each gate with no shift, with B's and with MA's.
_base_ = "../cifar/cifar100_adashift_b.py"

rows = {
    f"{shift}-{gate}": dict(activation=dict(layer, gate=gate), paper=paper)
    for shift, layer, papers in [
        ("unshifted", dict(type="AdaShift", prototype="CG1"), [75.3, 75.3, 75.2, 75.4]),
        ("b", dict(scheme="adashift-b"), [76.5, 76.3, 76.6, 76.5]),
        ("ma", dict(scheme="adashift-ma"), [77.0, 76.8, 76.7, 76.9]),
    ]
    for gate, paper in zip(["sigmoid", "gelu", "mish", "tanh"], papers, strict=True)
}
