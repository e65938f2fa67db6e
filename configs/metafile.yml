# Written by `make model-index`.
Collections:
- Name: mmadashift
Models:
- Name: cifar100_adashift_b
  In Collection: mmadashift
  Config: configs/cifar/cifar100_adashift_b.py
  Metadata:
    Task: Image Classification
    Training Data: CIFAR-100
    Input: 32x32
    Parameters: 622548
    FLOPs: 89674512
- Name: cifar10_fractional_relu
  In Collection: mmadashift
  Config: configs/cifar/cifar10_fractional_relu.py
  Metadata:
    Task: Image Classification
    Training Data: CIFAR-10
    Input: 32x32
    Parameters: 11177866
    FLOPs: 556659712
- Name: classifier_adashift_b
  In Collection: mmadashift
  Config: configs/classifier_adashift_b.py
  Metadata:
    Task: Image Classification
    Training Data: Your own
    Input: 224x224
    Parameters: 23557570
    FLOPs: 4109582272
- Name: classifier_adashift_b_small
  In Collection: mmadashift
  Config: configs/classifier_adashift_b_small.py
  Metadata:
    Task: Image Classification
    Training Data: Your own
    Input: 224x224
    Parameters: 11185346
    FLOPs: 1818574400
- Name: retinanet_adashift_b_paper
  In Collection: mmadashift
  Config: configs/coco/retinanet_adashift_b_paper.py
  Metadata:
    Task: Object Detection
    Training Data: COCO
    Input: 800x1280
    Parameters: 37786356
    FLOPs: 238994924480
- Name: retinanet_adashift_b_shapes
  In Collection: mmadashift
  Config: configs/demo/retinanet_adashift_b_shapes.py
  Metadata:
    Task: Object Detection
    Training Data: Shapes
    Input: 128x128
    Parameters: 782117
    FLOPs: 62631184
- Name: detector_adashift_b
  In Collection: mmadashift
  Config: configs/detector_adashift_b.py
  Metadata:
    Task: Object Detection
    Training Data: Your own
    Input: 640x640
    Parameters: 36147501
    FLOPs: 81566987520
- Name: detector_adashift_b_small
  In Collection: mmadashift
  Config: configs/detector_adashift_b_small.py
  Metadata:
    Task: Object Detection
    Training Data: Your own
    Input: 320x320
    Parameters: 12258189
    FLOPs: 4722867520
- Name: camvid_adashift_b
  In Collection: mmadashift
  Config: configs/examples/camvid_adashift_b.py
  Metadata:
    Task: Semantic Segmentation
    Training Data: CamVid
    Input: 360x480
    Parameters: 31701451
    FLOPs: 65423453120
- Name: imagenet_adashift_b_300e
  In Collection: mmadashift
  Config: configs/imagenet/imagenet_adashift_b_300e.py
  Metadata:
    Task: Image Classification
    Training Data: ImageNet-1k
    Input: 224x224
    Parameters: 25602472
    FLOPs: 4111626176
- Name: imagenet_adashift_b_finetune
  In Collection: mmadashift
  Config: configs/imagenet/imagenet_adashift_b_finetune.py
  Metadata:
    Task: Image Classification
    Training Data: ImageNet-1k
    Input: 224x224
    Parameters: 25602472
    FLOPs: 4111626176
- Name: imagenet_adashift_hyb_300e
  In Collection: mmadashift
  Config: configs/imagenet/imagenet_adashift_hyb_300e.py
  Metadata:
    Task: Image Classification
    Training Data: ImageNet-1k
    Input: 224x224
    Parameters: 28208744
    FLOPs: 4202688704
- Name: imagenet_convnext_tiny_adashift_x
  In Collection: mmadashift
  Config: configs/imagenet/imagenet_convnext_tiny_adashift_x.py
  Metadata:
    Task: Image Classification
    Training Data: ImageNet-1k
    Input: 224x224
    Parameters: 32035912
    FLOPs: 4767824256
- Name: imagenet_convnext_tiny_gelu
  In Collection: mmadashift
  Config: configs/imagenet/imagenet_convnext_tiny_gelu.py
  Metadata:
    Task: Image Classification
    Training Data: ImageNet-1k
    Input: 224x224
    Parameters: 28589128
    FLOPs: 4470399744
- Name: imagenet_mobilenet_v2_adashift_ma
  In Collection: mmadashift
  Config: configs/imagenet/imagenet_mobilenet_v2_adashift_ma.py
  Metadata:
    Task: Image Classification
    Training Data: ImageNet-1k
    Input: 224x224
    Parameters: 3629288
    FLOPs: 395732352
- Name: imagenet_shufflenet_v2_adashift_ma
  In Collection: mmadashift
  Config: configs/imagenet/imagenet_shufflenet_v2_adashift_ma.py
  Metadata:
    Task: Image Classification
    Training Data: ImageNet-1k
    Input: 224x224
    Parameters: 2323644
    FLOPs: 178376658
- Name: imagenet_adashift_b
  In Collection: mmadashift
  Config: configs/imagenet_adashift_b.py
  Metadata:
    Task: Image Classification
    Training Data: ImageNet-1k
    Input: 224x224
    Parameters: 25602472
    FLOPs: 4111626176
- Name: imagenet_relu
  In Collection: mmadashift
  Config: configs/imagenet_relu.py
  Metadata:
    Task: Image Classification
    Training Data: ImageNet-1k
    Input: 224x224
    Parameters: 25557032
    FLOPs: 4111512576
- Name: kitti_materials_adashift_b_split2
  In Collection: mmadashift
  Config: configs/kitti_materials/kitti_materials_adashift_b_split2.py
  Metadata:
    Task: Semantic Segmentation
    Training Data: KITTI-Materials
    Input: 320x1216
    Parameters: 31710676
    FLOPs: 146840382400
- Name: kitti_materials_adashift_b
  In Collection: mmadashift
  Config: configs/kitti_materials_adashift_b.py
  Metadata:
    Task: Semantic Segmentation
    Training Data: KITTI-Materials
    Input: 320x1216
    Parameters: 31710676
    FLOPs: 146840382400
- Name: kitti_materials_relu
  In Collection: mmadashift
  Config: configs/kitti_materials_relu.py
  Metadata:
    Task: Semantic Segmentation
    Training Data: KITTI-Materials
    Input: 320x1216
    Parameters: 31665236
    FLOPs: 146840268800
- Name: retinanet_adashift_b
  In Collection: mmadashift
  Config: configs/retinanet_adashift_b.py
  Metadata:
    Task: Object Detection
    Training Data: COCO
    Input: 800x1280
    Parameters: 37786356
    FLOPs: 238994918400
- Name: retinanet_relu
  In Collection: mmadashift
  Config: configs/retinanet_relu.py
  Metadata:
    Task: Object Detection
    Training Data: COCO
    Input: 800x1280
    Parameters: 37743348
    FLOPs: 238994810880
- Name: segmenter_adashift_b
  In Collection: mmadashift
  Config: configs/segmenter_adashift_b.py
  Metadata:
    Task: Semantic Segmentation
    Training Data: Your own
    Input: 512x512
    Parameters: 24801730
    FLOPs: 27872705472
- Name: segmenter_adashift_b_small
  In Collection: mmadashift
  Config: configs/segmenter_adashift_b_small.py
  Metadata:
    Task: Semantic Segmentation
    Training Data: Your own
    Input: 256x256
    Parameters: 11374274
    FLOPs: 2718469184
