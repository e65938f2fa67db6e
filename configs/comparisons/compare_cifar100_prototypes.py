# Other ways to use the shift, and the shift without its last standardisation.
_base_ = "../cifar/cifar100_adashift_b.py"

rows = {
    "cg1": dict(activation=dict(type="AdaShift", prototype="CG1"), paper=75.3),
    "cg2": dict(activation=dict(type="AdaShift", prototype="CG2"), paper=74.8),
    **{
        f"{shift}-cg{number}": dict(
            activation=dict(scheme=f"adashift-{shift}", prototype=f"CG{number}"), paper=paper
        )
        for shift, papers in [
            ("b", [73.4, 73.7, 73.6, 75.9, 76.2]),
            ("ma", [74.2, 74.6, 74.4, 76.4, 75.8]),
        ]
        for number, paper in enumerate(papers, start=3)
    },
    "b-unstandardized": dict(activation=dict(scheme="adashift-b", standardize=False)),
    # The paper's Ada-MA-CG1.
    "ma-unstandardized": dict(activation=dict(scheme="adashift-ma", standardize=False), paper=76.3),
    "b": dict(activation="adashift-b", paper=76.5),
    "ma": dict(activation="adashift-ma", paper=77.0),
}
