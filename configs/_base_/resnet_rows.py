# The activations that the paper trains in ImageNet ResNets.
rows = {
    name: dict(activation=name)
    for name in [
        *["relu", "swish", "acon-c", "meta-acon", "smu", "smu-1", "erfact", "pserf", "pwlu"],
        *["iieu-b", "adashift-b", "adashift-ma", "adashift-ma-n1", "adashift-ma-n2"],
        *["adashift-ma-n3", "adashift-hyb"],
    ]
}
rows["adashift-hyb"]["options"] = {
    "model.head.init_cfg": dict(type="Normal", layer="Linear", std=0.02)
}
