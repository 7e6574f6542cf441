title: "AdaPromptCL: task vectors and groups (its Figures 9 and 10)"
methods: adapromptcl
streams: [cifar100, domains, recurring]
settings:
  semantics: [frozen, warmup]
metrics: [last_accuracy, group_count, ari]
figures: [similarity, tsne]
