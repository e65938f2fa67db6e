# The paper's setting: AdaShift-B in the frozen stages too. It needs a checkpoint of
# imagenet_adashift_b.py, given with --pretrained PATH.
_base_ = "../retinanet_adashift_b.py"

model = dict(backbone=dict(stock_stages=-1, init_cfg=dict(checkpoint=None)))
optim_wrapper = dict(clip_grad=None)
