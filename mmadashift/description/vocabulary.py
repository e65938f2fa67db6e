"""The words that a description may use.

mmengine imports any module that a `type` names, and some of the libraries' classes open files or
evaluate text. So text is allowed only under the options listed here, which were checked against
the pinned versions of the libraries.
"""

from collections.abc import Collection, Mapping
from typing import Any

from ..activations.gates import GATES


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


SCOPES = ("mmdet", "mmseg", "mmpretrain")

# Their values name a registered class.
TYPE_OPTIONS = _words("type stock_type shift gate")
# Values of those options that no registry has, by the option that holds them.
PLAIN_TYPES: dict[str, Collection[str]] = {
    "gate": GATES,
    "nms.type": ("nms", "soft_nms"),
    "dqs_cfg.type": ("nms",),
    "adapt_cfg.type": ("dilation", "offset"),
    "roi_layer.type": _words(
        "DeformRoIPoolPack ModulatedDeformRoIPoolPack RoIAlign RoIPool SimpleRoIAlign"
    ),
}
# How the options end whose classes are in the registry TASK_UTILS, and not in MODELS.
TASK_UTIL_ENDINGS = ("assigner", "calculator", "coder", "cost", "costs", "generator", "sampler")

# Each picks one of a few behaviours.
TEXT_OPTIONS = _words(
    """act_cfg add_extra_convs aggregation anchor_type arch attention_type backend
    bbox_reg_loss_type block bottleneck_type box_format color_type edge ffn_type frozen_exclude
    fusion_types global_pool graph_conv_type imdecode_backend input_transform interpolate_mode
    interpolation iou_mode kernel loss_name meta_keys method mode model_name order out_type padding
    padding_mode paths pool_mode pooling_type position prototype psa_type query_scale_type
    readout_type reduction refine_type scheme stdc_type style swap_cfg swap_frozen test_pad_mode
    transform_method"""
)
# These say where weights or images come from, which the checkpoint and its user decide.
SOURCE_OPTIONS = _words("init_cfg pretrained checkpoint_path backend_args file_client_args")

LIBRARIES = ("mmadashift", "mmcv", "mmengine", "torch", *SCOPES)
# The classes in these modules read files, configs or hubs of their own accord.
READING_MODULES = (
    "mmcv.cnn.rfsearch",
    "mmdet.models.dense_heads.atss_vlfusion_head",
    "mmdet.models.detectors.d2_wrapper",
    "mmdet.models.detectors.kd_one_stage",
    "mmdet.models.detectors.lad",
    "mmdet.models.language_models",
    "mmdet.models.task_modules.tracking",
    "mmpretrain.models.classifiers.hugging_face",
    "mmpretrain.models.multimodal",
    "mmpretrain.models.retrievers",
    "mmpretrain.models.selfsup",
    "mmpretrain.models.utils.huggingface",
    "mmpretrain.models.utils.tokenizer",
    "mmpretrain.models.utils.vector_quantizer",
    "mmseg.models.backbones.vpd",
    "mmseg.models.text_encoder",
)

# The libraries' steps that a pipeline may have. None can point the loader at another file.
STEPS = _words(
    """CenterCrop EfficientNetCenterCrop FixScaleResize FixShapeResize LoadAnnotations
    LoadCIFARImage LoadImageAsViewed LoadImageFromFile PackDetInputs PackInputs PackSegInputs Pad
    RandomCenterCropPad Resize ResizeEdge ResizeShortestEdge ResizeToMultiple"""
)

# The data sets that find their own files under --data-root, and the options that they keep.
DATASETS = _words(
    """CIFARDataset ClassificationFolder CocoDataset ImageNet KITTIMaterialsDataset
    SegmentationFolder"""
)
DATASET_OPTIONS = _words("type split num_classes test_mode")
METRICS = _words("Accuracy AllClassIoUMetric CocoMetric IoUMetric SingleLabelMetric")
METRIC_OPTIONS = _words(
    """type average beta classwise ignore_index iou_metrics iou_thrs items metric nan_to_num
    proposal_nums thrs topk"""
)
# COCO's layout comes from here, since a description names no file.
COCO_ANNOTATIONS, COCO_IMAGES = "annotations/instances_val2017.json", "val2017/"


def is_timm(part: Mapping[str, Any]) -> bool:
    """Such a model downloads weights unless it is told not to."""
    names = (str(part.get(key)) for key in ("type", "stock_type"))
    return any(name.endswith(("TIMMBackbone", "TimmClassifier")) for name in names)
