title: "AdaPromptCL: accuracy and forgetting (its Tables 1 and 6, Figure 2)"
methods: [l2p, vpt, lae, dualprompt, sprompts, adapromptcl]
streams: [cifar100, domains, recurring, overlap]
metrics: [last_accuracy, forgetting_clipped]
