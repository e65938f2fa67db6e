default_scope = "mmpretrain"

val_cfg = dict()
test_cfg = dict()

default_hooks = dict(
    checkpoint=dict(type="CheckpointHook", interval=1, max_keep_ckpts=3),
    logger=dict(type="LoggerHook", interval=100),
    visualization=dict(type="VisualizationHook"),
)
env_cfg = dict(mp_cfg=dict(mp_start_method="fork", opencv_num_threads=0), dist_cfg=dict())
visualizer = dict(type="UniversalVisualizer", vis_backends=[dict(type="LocalVisBackend")])
