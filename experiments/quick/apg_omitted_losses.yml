# The paper's prose does not name rows c-5 and c-6: we take them to omit attn and conA.
# experiments/diagnose_generator.py has the same images and ViT.
title: "APG: one loss omitted (its Table 6)"
methods:
  - {method: apg, label: all five losses}
  - {method: apg, label: "c-4: all but triplet", use_triplet: false}
  - {method: apg, label: "c-5: all but attn", use_attn: false}
  - {method: apg, label: "c-6: all but conA", use_con_a: false}
  - {method: apg, label: "c-2: no generator", prompt_count: 0}
streams:
  - {stream: cifar100, label: cifar100 B50-T10, pretrained: false, first_task: 50, tasks: 10, class_order: icarl}
settings: {eval_split: val, scratch_epochs: 10}
metrics: [average_accuracy, last_accuracy, forgetting]
