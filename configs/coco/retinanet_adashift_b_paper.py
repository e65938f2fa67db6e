# The paper's setting: AdaShift-B at every site, BatchNorm frozen. It needs a checkpoint of
# imagenet_adashift_b.py, given with --pretrained PATH.
_base_ = "../retinanet_adashift_b.py"

model = dict(
    backbone=dict(
        stock_stages=-1,
        norm_cfg=dict(type="BN"),
        norm_eval=True,
        init_cfg=dict(checkpoint=None),
    )
)
