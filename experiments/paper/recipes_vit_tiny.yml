# Both papers' recipes, reduced to a few hours of one core. docs/results.md lists what is reduced.
title: "Both papers' recipes with ViT-Ti at 224 px, on 40 images a task"
profile: paper
methods:
  - {method: adapromptcl, label: adapromptcl, batch_size: 8}
  - {method: apg, label: apg, pool_samples: 200}
  - lda
streams:
  - recurring
  - {stream: cifar100, max_tasks: 2}
settings:
  backbone: vit_tiny_patch16_224.augreg_in21k_ft_in1k
  normalise: true
  max_train: 40
  max_test: 80
metrics: [last_accuracy, forgetting, group_count, ari]
figures: along
