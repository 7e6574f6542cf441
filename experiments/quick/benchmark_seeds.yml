title: "Seven methods over three seeds"
methods: [grouppool, ranpac, apg, lda, adapromptcl, {method: adapromptcl, semantics: warmup}, sprompts, dualprompt]
streams: [cifar100, domains, recurring, overlap]
seeds: [0, 1, 2]
metrics: [last_accuracy, forgetting]
