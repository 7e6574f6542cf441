title: "APG: strength of pretraining (its Figure 1)"
methods: [l2p, dualprompt, apg]
streams:
  - {stream: cifar100, label: "cifar100 B0-T10, ImageNet-21k weights"}
  - {stream: cifar100, label: "cifar100 B0-T10, ImageNet-1k weights", backbone: deit_tiny_patch16_224.fb_in1k}
  - {stream: cifar100, label: "cifar100 B0-T10, pretrained on domains", pretrained: false, pretraining_stream: domains, scratch_epochs: 20}
  - {stream: cifar100, label: "cifar100 B50-T10, no pretraining", pretrained: false, first_task: 50, tasks: 10, class_order: icarl}
metrics: [average_accuracy, forgetting]
