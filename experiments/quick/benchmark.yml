title: "All methods"
methods: [joint, grouppool, {method: grouppool, epochs: 0}, layup, ranpac, apg, lda, ncm, adapromptcl, {method: adapromptcl, semantics: warmup},
  vpt, sprompts, {method: sprompts, routing: kmeans}, dualprompt, coda, lae, l2p, finetune]
streams: [cifar100, domains, recurring, overlap]
metrics: [last_accuracy, average_accuracy, forgetting]
figures: [bars, along]
