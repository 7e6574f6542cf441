title: "AdaPromptCL: one prompt or many, for mild and abrupt shifts (its Table 1), over three seeds"
methods: [vpt, sprompts, adapromptcl, lda]
streams: [cifar100, domains]
seeds: [0, 1, 2]
metrics: [last_accuracy, forgetting]
