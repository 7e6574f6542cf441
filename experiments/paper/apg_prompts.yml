title: "APG: the number of prompts (its Figure 3b)"
profile: paper
methods: apg
streams:
  - {stream: imagenet100, label: imagenet100 B50-T10, pretrained: false, first_task: 50, tasks: 10, class_order: numpy1993}
seeds: [0, 1, 2]
settings:
  prompt_count: [0, 1, 2, 3, 4]
metrics: average_accuracy
figures: curves
