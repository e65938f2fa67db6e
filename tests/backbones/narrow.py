"""Each backbone class that the three libraries' configs name, as narrow as its options allow."""

WIDTHS, ONES = [8, 16, 32, 64], [1, 1, 1, 1]
RESNET = dict(depth=50, stem_channels=16, base_channels=16)
GROUPED = dict(RESNET, groups=4)
REGNET = dict(arch=dict(w0=8, wa=8, wm=2.0, group_w=8, depth=8, bot_mul=1.0))
STAGES = dict(embed_dims=8, depths=[2, 1, 1, 1], num_heads=ONES)
PYRAMID = dict(embed_dims=8, num_layers=ONES)
FLAT = dict(img_size=64, embed_dims=16, num_layers=2, num_heads=2)
VIT = dict(
    img_size=64, arch=dict(embed_dims=16, num_layers=2, num_heads=2, feedforward_channels=32)
)
HIVIT = dict(img_size=64, arch=dict(embed_dims=32, depths=[1, 1, 8], num_heads=2))
CONVNEXT = dict(arch=dict(depths=ONES, channels=WIDTHS))
METAFORMER = dict(arch=dict(layers=ONES, embed_dims=WIDTHS))
TWINS = dict(
    embed_dims=WIDTHS,
    depths=[2, 1, 1, 1],
    num_heads=ONES,
    patch_sizes=[4, 2, 2, 2],
    strides=[4, 2, 2, 2],
    mlp_ratios=ONES,
    sr_ratios=[8, 4, 2, 1],
)
HRNET = dict(
    extra={
        f"stage{count}": dict(
            num_modules=1,
            num_branches=count,
            block="BOTTLENECK" if count == 1 else "BASIC",
            num_blocks=ONES[:count],
            num_channels=WIDTHS[:count],
        )
        for count in (1, 2, 3, 4)
    }
)

MMDET = dict(
    CSPDarknet=dict(deepen_factor=0.1, widen_factor=0.125),
    CSPNeXt=dict(deepen_factor=0.1, widen_factor=0.125),
    Darknet=dict(),
    DetectoRS_ResNet=RESNET,
    EfficientNet=dict(),
    HRNet=HRNET,
    HourglassNet=dict(
        downsample_times=1, stage_channels=(8, 8), stage_blocks=(1, 1), feat_channel=8
    ),
    MobileNetV2=dict(widen_factor=0.25),
    PyramidVisionTransformer=PYRAMID,
    PyramidVisionTransformerV2=PYRAMID,
    RegNet=REGNET,
    Res2Net=RESNET,
    ResNeSt=RESNET,
    ResNeXt=GROUPED,
    ResNet=RESNET,
    SSDVGG=dict(depth=11, out_feature_indices=(22,)),
    SwinTransformer=STAGES,
    TridentResNet=dict(
        RESNET,
        num_stages=3,
        strides=(1, 2, 2),
        dilations=(1, 1, 1),
        out_indices=(2,),
        num_branch=3,
        test_branch_idx=1,
        trident_dilations=(1, 2, 3),
    ),
)
MMSEG = dict(
    BEiT=FLAT,
    BiSeNetV1=dict(
        backbone_cfg=dict(RESNET, type="ResNet", depth=18),
        spatial_channels=(8, 8, 8, 32),
        context_channels=(32, 64, 128),
        out_channels=64,
    ),
    BiSeNetV2=dict(detail_channels=(8, 8, 32), semantic_channels=(8, 8, 16, 32), bga_channels=32),
    CGNet=dict(num_blocks=(1, 2)),
    DDRNet=dict(channels=4, ppm_channels=8),
    ERFNet=dict(),
    FastSCNN=dict(),
    HRNet=HRNET,
    ICNet=dict(backbone_cfg=dict(RESNET, type="ResNetV1c"), layer_channels=(128, 512)),
    MAE=FLAT,
    MSCAN=dict(embed_dims=WIDTHS, depths=ONES),
    MixVisionTransformer=PYRAMID,
    MobileNetV2=dict(widen_factor=0.25),
    MobileNetV3=dict(),
    PCPVT=TWINS,
    PIDNet=dict(channels=4, ppm_channels=8),
    ResNeSt=RESNET,
    ResNet=RESNET,
    ResNetV1c=RESNET,
    STDCContextPathNet=dict(
        backbone_cfg=dict(
            type="STDCNet",
            stdc_type="STDCNet1",
            in_channels=3,
            channels=(8, 8, 16, 32, 64),
            bottleneck_type="cat",
            norm_cfg=dict(type="BN"),
            act_cfg=dict(type="ReLU"),
        ),
        last_in_channels=(64, 32),
        out_channels=8,
        ffm_cfg=dict(in_channels=24, out_channels=16, scale_factor=4),
    ),
    SVT=dict(TWINS, windiow_sizes=[7] * 4),
    SwinTransformer=STAGES,
    UNet=dict(base_channels=2),
    VisionTransformer=FLAT,
)
MMPRETRAIN = dict(
    BEiTPretrainViT=VIT,
    BEiTViT=VIT,
    CAEPretrainViT=dict(VIT, layer_scale_init_value=0.1),
    CSPDarkNet=dict(depth=53),
    CSPResNeXt=dict(depth=50),
    CSPResNet=dict(depth=50),
    Conformer=dict(arch=dict(embed_dims=16, channel_ratio=1, num_heads=2, depths=6)),
    ConvMixer=dict(arch=dict(embed_dims=8, depth=2, patch_size=7, kernel_size=7)),
    ConvNeXt=CONVNEXT,
    DaViT=dict(arch=STAGES),
    DeiT3=VIT,
    DenseNet=dict(arch=dict(growth_rate=4, depths=ONES, init_channels=8)),
    DistilledVisionTransformer=VIT,
    EdgeNeXt=dict(),
    EfficientFormer=dict(
        arch=dict(METAFORMER["arch"], downsamples=[False, True, True, True], vit_num=1)
    ),
    EfficientNet=dict(),
    EfficientNetV2=dict(arch="b0"),
    HRNet=HRNET,
    HiViT=HIVIT,
    HorNet=dict(
        arch=dict(
            base_dim=16, depths=ONES, orders=[2] * 4, dw_cfg=[dict(type="DW", kernel_size=3)] * 4
        )
    ),
    InceptionV3=dict(),
    LeNet5=dict(),
    LeViT=dict(arch="128s"),
    LoRAModel=dict(module=dict(VIT, type="VisionTransformer"), rank=2, targets=[dict(type="qkv")]),
    MAEHiViT=HIVIT,
    MAEViT=VIT,
    MFFViT=dict(VIT, out_indices=[0, 1]),
    MILANViT=VIT,
    MViT=dict(arch=dict(embed_dims=8, num_layers=4, num_heads=1, downscale_indices=[1, 2, 3])),
    MaskFeatViT=VIT,
    MixMIMPretrainTransformer=dict(arch=STAGES),
    MixMIMTransformer=dict(arch=STAGES),
    MlpMixer=dict(arch=dict(embed_dims=8, num_layers=2, tokens_mlp_dims=12, channels_mlp_dims=16)),
    MoCoV3ViT=dict(VIT, patch_size=16),
    MobileNetV2=dict(widen_factor=0.25),
    MobileNetV3=dict(arch="small_050"),
    MobileOne=dict(
        arch=dict(
            num_blocks=ONES, width_factor=[0.125] * 4, num_conv_branches=ONES, num_se_blocks=ONES
        )
    ),
    MobileViT=dict(arch="xx_small"),
    PCPVT=dict(arch=TWINS),
    PoolFormer=METAFORMER,
    PyramidVig=dict(arch="tiny"),
    RIFormer=METAFORMER,
    RegNet=REGNET,
    RepLKNet=dict(
        arch=dict(
            large_kernel_sizes=[7] * 4, layers=ONES, channels=WIDTHS, small_kernel=3, dw_ratio=1
        )
    ),
    RepMLPNet=dict(img_size=64, arch=dict(channels=WIDTHS, depths=ONES, sharesets_nums=ONES)),
    RepVGG=dict(arch="A0", base_channels=8),
    Res2Net=RESNET,
    ResNeSt=RESNET,
    ResNeXt=GROUPED,
    ResNet=RESNET,
    ResNetV1c=RESNET,
    ResNetV1d=RESNET,
    ResNet_CIFAR=dict(depth=34, stem_channels=4, base_channels=4),
    RevVisionTransformer=VIT,
    SEResNeXt=GROUPED,
    SEResNet=RESNET,
    SVT=dict(arch=dict(TWINS, window_sizes=[7] * 4)),
    ShuffleNetV1=dict(widen_factor=0.5),
    ShuffleNetV2=dict(widen_factor=0.5),
    SimMIMSwinTransformer=dict(arch=STAGES),
    SparseConvNeXt=CONVNEXT,
    SparseResNet=RESNET,
    SwinTransformer=dict(arch=STAGES),
    SwinTransformerV2=dict(arch=dict(STAGES, extra_norm_every_n_blocks=0)),
    T2T_ViT=dict(
        img_size=64,
        embed_dims=16,
        num_layers=1,
        layer_cfgs=dict(num_heads=2, feedforward_channels=32),
    ),
    TIMMBackbone=dict(model_name="test_efficientnet"),
    TNT=dict(
        img_size=64,
        arch=dict(
            embed_dims_outer=16,
            embed_dims_inner=8,
            num_layers=1,
            num_heads_outer=2,
            num_heads_inner=2,
        ),
    ),
    TinyViT=dict(arch=dict(channels=WIDTHS, num_heads=ONES, depths=ONES)),
    VAN=dict(arch=dict(embed_dims=WIDTHS, depths=ONES, ffn_ratios=ONES)),
    VGG=dict(depth=11, num_stages=2, dilations=(1, 1), out_indices=(1,)),
    ViTEVA02=VIT,
    ViTSAM=dict(VIT, arch=dict(VIT["arch"], global_attn_indexes=[1])),
    Vig=dict(arch="tiny"),
    VisionTransformer=VIT,
    XCiT=dict(embed_dims=16, depth=1, num_heads=2),
    iTPNHiViT=HIVIT,
)
BACKBONES = dict(mmdet=MMDET, mmseg=MMSEG, mmpretrain=MMPRETRAIN)
# It needs Stable Diffusion's code and files before it can be built at all.
UNBUILDABLE = {("mmseg", "VPD")}
