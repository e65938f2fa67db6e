# Written by `make model-index`.
Collections:
- Name: mmadashift comparisons
Models:
- Name: compare_camvid_short
  In Collection: mmadashift comparisons
  Config: configs/comparisons/compare_camvid_short.py
  Metadata:
    Task: Semantic Segmentation
    Training Data: CamVid
    Input: 360x480
    Parameters: 11367627
    FLOPs: 7307389440
    Rows:
    - relu
    - adashift-b
    - no-shift
    - unmatched
- Name: compare_cifar100_activations
  In Collection: mmadashift comparisons
  Config: configs/comparisons/compare_cifar100_activations.py
  Metadata:
    Task: Image Classification
    Training Data: CIFAR-100
    Input: 32x32
    Parameters: 614452
    FLOPs: 89654272
    Rows:
    - relu
    - tanh
    - silu
    - swish
    - acon-c
    - meta-acon
    - smu-1
    - smu
    - adashift-b
    - adashift-ma
- Name: compare_cifar100_gates
  In Collection: mmadashift comparisons
  Config: configs/comparisons/compare_cifar100_gates.py
  Metadata:
    Task: Image Classification
    Training Data: CIFAR-100
    Input: 32x32
    Parameters: 614452
    FLOPs: 89654272
    Rows:
    - unshifted-sigmoid
    - unshifted-gelu
    - unshifted-mish
    - unshifted-tanh
    - b-sigmoid
    - b-gelu
    - b-mish
    - b-tanh
    - ma-sigmoid
    - ma-gelu
    - ma-mish
    - ma-tanh
- Name: compare_cifar100_prototypes
  In Collection: mmadashift comparisons
  Config: configs/comparisons/compare_cifar100_prototypes.py
  Metadata:
    Task: Image Classification
    Training Data: CIFAR-100
    Input: 32x32
    Parameters: 614452
    FLOPs: 89654272
    Rows:
    - cg1
    - cg2
    - b-cg3
    - b-cg4
    - b-cg5
    - b-cg6
    - b-cg7
    - ma-cg3
    - ma-cg4
    - ma-cg5
    - ma-cg6
    - ma-cg7
    - b-unstandardized
    - ma-unstandardized
    - b
    - ma
- Name: compare_cifar100_short
  In Collection: mmadashift comparisons
  Config: configs/comparisons/compare_cifar100_short.py
  Metadata:
    Task: Image Classification
    Training Data: CIFAR-100
    Input: 32x32
    Parameters: 150772
    FLOPs: 21087232
    Rows:
    - relu
    - silu
    - adashift-b
    - adashift-ma
    - fractional-relu
- Name: compare_cifar10_fractional
  In Collection: mmadashift comparisons
  Config: configs/comparisons/compare_cifar10_fractional.py
  Metadata:
    Task: Image Classification
    Training Data: CIFAR-10
    Input: 32x32
    Parameters: 11173962
    FLOPs: 556659712
    Rows:
    - relu
    - fractional-relu
    - fractional-softplus
    - fractional-tanh
    - fractional-swish
    - fractional-two-parameter
- Name: compare_coco_person_short
  In Collection: mmadashift comparisons
  Config: configs/comparisons/compare_coco_person_short.py
  Metadata:
    Task: Object Detection
    Training Data: COCO
    Input: 192x256
    Parameters: 11582125
    FLOPs: 1934826240
    Rows:
    - relu
    - adashift-b
    - no-shift
    - unmatched
- Name: compare_coco_retinanet
  In Collection: mmadashift comparisons
  Config: configs/comparisons/compare_coco_retinanet.py
  Metadata:
    Task: Object Detection
    Training Data: COCO
    Input: 800x1280
    Parameters: 37743348
    FLOPs: 238994810880
    Rows:
    - relu
    - swish
    - smu
    - meta-acon
    - iieu-b
    - adashift-b
- Name: compare_imagenet_convnext_tiny
  In Collection: mmadashift comparisons
  Config: configs/comparisons/compare_imagenet_convnext_tiny.py
  Metadata:
    Task: Image Classification
    Training Data: ImageNet-1k
    Input: 224x224
    Parameters: 28589128
    FLOPs: 4470399744
    Rows:
    - gelu
    - adashift-x
- Name: compare_imagenet_finetune
  In Collection: mmadashift comparisons
  Config: configs/comparisons/compare_imagenet_finetune.py
  Metadata:
    Task: Image Classification
    Training Data: ImageNet-1k
    Input: 224x224
    Parameters: 25602472
    FLOPs: 4111626176
    Rows:
    - 30e-lr0.03
    - 30e-lr0.05
    - 45e-lr0.03
    - 45e-lr0.05
- Name: compare_imagenet_mobilenet_v2
  In Collection: mmadashift comparisons
  Config: configs/comparisons/compare_imagenet_mobilenet_v2.py
  Metadata:
    Task: Image Classification
    Training Data: ImageNet-1k
    Input: 224x224
    Parameters: 3504872
    FLOPs: 314193216
    Rows:
    - relu6
    - acon-c
    - pwlu
    - meta-acon
    - adashift-ma
- Name: compare_imagenet_resnet101
  In Collection: mmadashift comparisons
  Config: configs/comparisons/compare_imagenet_resnet101.py
  Metadata:
    Task: Image Classification
    Training Data: ImageNet-1k
    Input: 224x224
    Parameters: 44549160
    FLOPs: 7833969664
    Rows:
    - relu
    - swish
    - acon-c
    - meta-acon
    - smu
    - smu-1
    - erfact
    - pserf
    - pwlu
    - iieu-b
    - adashift-b
    - adashift-ma
    - adashift-ma-n1
    - adashift-ma-n2
    - adashift-ma-n3
    - adashift-hyb
- Name: compare_imagenet_resnet14
  In Collection: mmadashift comparisons
  Config: configs/comparisons/compare_imagenet_resnet14.py
  Metadata:
    Task: Image Classification
    Training Data: ImageNet-1k
    Input: 224x224
    Parameters: 10064936
    FLOPs: 1479078912
    Rows:
    - relu
    - swish
    - acon-c
    - meta-acon
    - smu
    - smu-1
    - erfact
    - pserf
    - pwlu
    - iieu-b
    - adashift-b
    - adashift-ma
    - adashift-ma-n1
    - adashift-ma-n2
    - adashift-ma-n3
    - adashift-hyb
- Name: compare_imagenet_resnet26
  In Collection: mmadashift comparisons
  Config: configs/comparisons/compare_imagenet_resnet26.py
  Metadata:
    Task: Image Classification
    Training Data: ImageNet-1k
    Input: 224x224
    Parameters: 15995176
    FLOPs: 2357058560
    Rows:
    - relu
    - swish
    - acon-c
    - meta-acon
    - smu
    - smu-1
    - erfact
    - pserf
    - pwlu
    - iieu-b
    - adashift-b
    - adashift-ma
    - adashift-ma-n1
    - adashift-ma-n2
    - adashift-ma-n3
    - adashift-hyb
- Name: compare_imagenet_resnet50
  In Collection: mmadashift comparisons
  Config: configs/comparisons/compare_imagenet_resnet50.py
  Metadata:
    Task: Image Classification
    Training Data: ImageNet-1k
    Input: 224x224
    Parameters: 25557032
    FLOPs: 4111512576
    Rows:
    - relu
    - swish
    - acon-c
    - meta-acon
    - smu
    - smu-1
    - erfact
    - pserf
    - pwlu
    - iieu-b
    - adashift-b
    - adashift-ma
    - adashift-ma-n1
    - adashift-ma-n2
    - adashift-ma-n3
    - adashift-hyb
- Name: compare_imagenet_shufflenet_v2
  In Collection: mmadashift comparisons
  Config: configs/comparisons/compare_imagenet_shufflenet_v2.py
  Metadata:
    Task: Image Classification
    Training Data: ImageNet-1k
    Input: 224x224
    Parameters: 2278604
    FLOPs: 148858568
    Rows:
    - relu
    - mish
    - smu-1
    - smu
    - meta-acon
    - adashift-ma
- Name: compare_kitti_materials
  In Collection: mmadashift comparisons
  Config: configs/comparisons/compare_kitti_materials.py
  Metadata:
    Task: Semantic Segmentation
    Training Data: KITTI-Materials
    Input: 320x1216
    Parameters: 31665236
    FLOPs: 146840268800
    Rows:
    - relu
    - swish
    - smu
    - meta-acon
    - adashift-b
