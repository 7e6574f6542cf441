title: "AdaPromptCL: the radius R (its Figure 6)"
methods: adapromptcl
streams: [cifar100, domains, recurring]
settings:
  radius: [0.1, 0.3, 0.6]
metrics: [last_accuracy, group_count]
figures: curves
