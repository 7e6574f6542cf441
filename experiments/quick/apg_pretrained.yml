title: "APG: pretrained (its Tables 4 and 5)"
methods: [finetune, l2p, dualprompt, apg, joint]
streams: [cifar100, domains]
metrics: [last_accuracy, average_accuracy, forgetting]
