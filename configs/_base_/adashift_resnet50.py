# The backbone of all three tasks. Configs change it under model.backbone.
adashift_resnet50 = dict(type="AdaShiftResNet", depth=50, act_cfg=dict(type="AdaShiftB"))

# The weights of torchvision://resnet50, trained with ReLU.
relu_imagenet_weights = dict(type="Pretrained", checkpoint="hf://timm/resnet50.tv_in1k")
