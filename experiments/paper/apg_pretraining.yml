# The paper's intermediate backbone is a DeiT-B fine-tuned on Tiny ImageNet, which timm does not have.
# In its place, the scratch ViT is pretrained on the 100 classes of ImageNet-Subset.
title: "APG: strength of pretraining (its Figure 1)"
profile: paper
methods: [l2p, dualprompt, apg]
streams:
  - {stream: cifar100, label: "cifar100 B0-T10, ImageNet-21k weights", class_order: sorted}
  - {stream: cifar100, label: "cifar100 B0-T10, ImageNet-1k weights", class_order: sorted, backbone: deit_base_patch16_224.fb_in1k, normalise: true}
  - {stream: cifar100, label: "cifar100 B0-T10, pretrained on imagenet100", class_order: sorted, pretrained: false, pretraining_stream: imagenet100}
  - {stream: cifar100, label: "cifar100 B50-T10, no pretraining", pretrained: false, first_task: 50, tasks: 10, class_order: icarl}
seeds: [0, 1, 2]
metrics: [average_accuracy, forgetting]
