data_root = "data/imagenet"

data_preprocessor = dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], to_rgb=True)

train_dataloader = dict(
    batch_size=32,
    num_workers=4,
    persistent_workers=True,
    sampler=dict(type="DefaultSampler", shuffle=True),
    collate_fn=dict(type="default_collate"),
    dataset=dict(
        type="ImageNet",
        data_root=data_root,
        split="train",
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(
                type="RandomChoice",
                transforms=[
                    dict(type="RandomResizedCrop", scale=224, backend="pillow", interpolation=mode)
                    for mode in ("bilinear", "bicubic")
                ],
            ),
            dict(type="RandomFlip", prob=0.5),
            dict(
                type="RandAugment",
                policies="timm_increasing",
                num_policies=2,
                magnitude_level=7,
                magnitude_std=0.5,
                # Images are BGR until the preprocessor.
                hparams=dict(pad_val=[104, 116, 124], interpolation="bicubic"),
            ),
            # One to three boxes of noise share the erased area.
            dict(
                type="RandomApply",
                prob=0.4,
                transforms=dict(
                    type="RandomChoice",
                    transforms=[
                        boxes
                        * [
                            dict(
                                type="RandomErasing",
                                erase_prob=1.0,
                                min_area_ratio=0.02 / boxes,
                                max_area_ratio=1 / 3 / boxes,
                                mode="rand",
                                fill_color=data_preprocessor["mean"][::-1],
                                fill_std=data_preprocessor["std"][::-1],
                            )
                        ]
                        for boxes in (1, 2, 3)
                    ],
                ),
            ),
            dict(type="PackInputs"),
        ],
    ),
)
val_dataloader = dict(
    batch_size=32,
    num_workers=4,
    persistent_workers=True,
    sampler=dict(type="DefaultSampler", shuffle=False),
    collate_fn=dict(type="default_collate"),
    dataset=dict(
        type="ImageNet",
        data_root=data_root,
        split="val",
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="ResizeEdge", scale=256, backend="pillow", interpolation="bicubic"),
            dict(type="CenterCrop", crop_size=224),
            dict(type="PackInputs"),
        ],
    ),
)
test_dataloader = val_dataloader

val_evaluator = dict(type="Accuracy", topk=(1, 5))
test_evaluator = val_evaluator
