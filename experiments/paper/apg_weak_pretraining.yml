# The paper's Tiny-ImageNet weights are not in timm. In their place, the scratch ViT is pretrained on ImageNet-Subset.
title: "APG: weak pretraining (the lower half of its Table 4)"
profile: paper
methods: [finetune, l2p, dualprompt, apg]
streams:
  - {stream: cifar100, label: cifar100, class_order: sorted}
seeds: [0, 1, 2]
settings:
  pretrained: false
  pretraining_stream: imagenet100
  tasks: [5, 10, 20]
metrics: [average_accuracy, last_accuracy, forgetting]
