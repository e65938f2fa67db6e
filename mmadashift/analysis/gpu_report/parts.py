"""What the report runs."""

import shlex
import sys
from typing import NamedTuple


class Part(NamedTuple):
    title: str
    command: list[str]


def _part(title: str, command: str) -> Part:
    return Part(title, [sys.executable, "-m", *shlex.split(command)])


_CHECKS = "mmadashift.analysis.gpu_report.checks"
# No weights are fetched.
_SCRATCH = "--cfg-options model.backbone.init_cfg=None train_dataloader.num_workers=0"
_TASKS = {
    "Detection": "retinanet_adashift_b --data-root data/boxes --batch-size 2",
    "Segmentation": "kitti_materials_adashift_b --data-root data/masks --batch-size 2",
    "Classification": "imagenet_adashift_b --data-root data/classes --batch-size 4",
}
_FASTER_RCNN = "mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py --activation adashift-b"
_DEMO = "retinanet_adashift_b_shapes"
_TIMED = {
    "ResNet-50 B, batch 128": "imagenet_adashift_b",
    "ResNet-50 B, batch 32": "imagenet_adashift_b --batch-size 32",
    "RetinaNet B": "retinanet_adashift_b",
    "ResNet-50 MA": "imagenet_adashift_b --activation adashift-ma",
    "ResNet-50 Hyb": "imagenet_adashift_b --activation adashift-hyb",
    "ConvNeXt-T X": "imagenet_convnext_tiny_adashift_x",
}
# Each with the stock run that it is compared with, and the speed that we aim for against that.
_LOOPS = {
    "RetinaNet, 2×800×1333": ("retinanet_adashift_b --data-root data/photos/boxes", "AMP", 2.5),
    "RetinaNet, 8×640²": (
        "retinanet_adashift_b --data-root data/photos/boxes --batch-size 8 --image-size 640",
        "AMP",
        2.5,
    ),
    "Segmenter, 8×512²": ("segmenter_adashift_b --data-root data/photos/masks", "fp32", 2),
    "ResNet-50, 64×224²": (
        "imagenet_adashift_b --data-root data/photos/classes --batch-size 64",
        "AMP",
        2,
    ),
}
_LOOP = "--loop --seconds 2 --out-dir loops"
_TIMING = "--variants fused --dtype bf16"


def checks(has_card: bool) -> list[Part]:
    """These may run side by side. Without a card they are small, and test the report itself."""
    size, steps = ("", 6) if has_card else ("--image-size 64", 2)
    runs = "with graphs, without, and resumed" if has_card else "twice in strict mode, and resumed"
    kinds = ("b", "ma", "relu", "swish")
    parts = [
        _part(f"Kernels against float64: {kind}", f"{_CHECKS} kernels {kind}") for kind in kinds
    ]
    parts.append(_part("SyncBN's collectives", f"{_CHECKS} shared_norm"))
    if has_card:
        parts.append(_part("A CUDA graph", f"{_CHECKS} cuda_graph"))
        parts.append(_part("Captures that fail", f"{_CHECKS} failing_captures"))
    parts += [
        _part(
            f"{task}, {precision}: {runs}",
            f"mmadashift verify {config} {size} --steps {steps} --{precision} {_SCRATCH}",
        )
        for task, config in _TASKS.items()
        for precision in ("amp", "no-amp")
    ]
    strict = "randomness.seed=0 randomness.deterministic=True model.backbone.norm_eval=False"
    torchrun = "torch.distributed.run --nproc-per-node 1 --local-addr 127.0.0.1"
    torchrun += " --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    brief = f"{_TIMING} --batch-size 2 --rounds 1 --out-dir"
    demo = f"{_DEMO} --data-root data/boxes --work-dir demo {'' if has_card else '--epochs 1'}"
    return [
        *parts,
        _part(
            "One rank under torchrun",
            f"{torchrun} -m mmadashift train {_TASKS['Segmentation']} {size} --epochs 1 "
            f"--launcher pytorch --work-dir rank {_SCRATCH}",
        ),
        _part(
            "Faster R-CNN: twice in strict mode, and resumed",
            f"mmadashift verify {_FASTER_RCNN} --data-root data/boxes {size} --steps 2 "
            f"{_SCRATCH} {strict}",
        ),
        _part("The demo", f"mmadashift train {demo}"),
        # A model's kernels take a minute to compile, which the benchmarks then find done.
        *(
            _part(f"A first run of {title}", f"mmadashift benchmark {subject} {brief} {index}")
            for index, (title, subject) in enumerate(_TIMED.items())
            if has_card and "--batch-size" not in subject
        ),
    ]


def benchmarks(has_card: bool) -> list[Part]:
    """One at a time, the most telling first, since the time may run out."""
    common = f"{_TIMING} --rounds 7"
    loops = [
        _part(f"The loop of {title}", f"mmadashift benchmark {subject} {_LOOP}/{at}")
        for at, (title, (subject, _, _)) in enumerate(loops_for(has_card).items())
    ]
    if not has_card:
        site = _part("Speed of one site", f"mmadashift benchmark --site 2 64 14 14 {common}")
        return [*loops, site]
    return loops + [
        _part(f"Speed of {title}", f"mmadashift benchmark {subject} {common}")
        for title, subject in _TIMED.items()
    ]


def loops_for(has_card: bool) -> dict[str, tuple[str, str, float]]:
    """Each writes its figures into the folder `loops/` and its number."""
    return (
        _LOOPS if has_card else {"The demo": (f"{_DEMO} --data-root data/photos/boxes", "fp32", 1)}
    )
