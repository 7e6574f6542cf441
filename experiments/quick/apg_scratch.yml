title: "APG: without pretraining (its Tables 1 to 3)"
methods: [l2p, dualprompt, lda, apg]
streams:
  - {stream: cifar100, label: cifar100 B50-T10, pretrained: false, first_task: 50, tasks: 10, class_order: icarl}
metrics: [average_accuracy, forgetting]
