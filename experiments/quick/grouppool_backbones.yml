title: "GroupPool with other backbones, at the settings for ViT-Ti"
methods: [grouppool, layup, lda]
streams:
  - {stream: cifar100, label: "cifar100, ViT-S", backbone: vit_small_patch16_224.augreg_in21k_ft_in1k}
  - {stream: cifar100, label: "cifar100, DINOv2-S", backbone: vit_small_patch14_dinov2.lvd142m}
metrics: last_accuracy
