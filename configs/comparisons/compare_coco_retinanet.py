# Each row starts from the same row of compare_imagenet_resnet50.py.
_base_ = "../coco/retinanet_adashift_b_paper.py"

rows = {
    name: dict(
        activation=name,
        pretrained=f"work_dirs/compare_imagenet_resnet50/{name}/epoch_130.pth",
        paper=paper,
    )
    for name, paper in {
        "relu": 36.7,
        "swish": 37.2,
        "smu": 37.5,
        "meta-acon": 36.5,
        "iieu-b": 38.2,
        "adashift-b": 38.8,
    }.items()
}
