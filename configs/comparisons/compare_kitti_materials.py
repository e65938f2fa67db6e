# Each row starts from the same row of compare_imagenet_resnet50.py.
_base_ = "../kitti_materials_adashift_b.py"

rows = {
    name: dict(
        activation=name,
        pretrained=f"work_dirs/compare_imagenet_resnet50/{name}/epoch_130.pth",
        paper=paper,
    )
    for name, paper in {
        "relu": 40.2,
        "swish": 41.2,
        "smu": 40.6,
        "meta-acon": 41.7,
        "adashift-b": 42.2,
    }.items()
}
