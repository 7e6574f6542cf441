# Ten visits to each data set, with 100 other training images each time, and the paper's warm-up semantics.
title: "AdaPromptCL: refinement over ten visits (its Tables 2 and 3)"
methods:
  - {method: adapromptcl, label: No Refine, refinement: none}
  - {method: adapromptcl, label: Avg Merge, refinement: average}
  - {method: adapromptcl, label: "AdaPromptCL, equal steps", max_epoch_factor: 1}
  - {method: adapromptcl, label: AdaPromptCL}
  # As in the authors' code, head_reset_epochs is twice `epochs`. new_group_factor stays 1, as in the other rows.
  - {method: adapromptcl, label: "AdaPromptCL, authors' schedule", max_epoch_factor: 10, head_reset_epochs: 4}
streams:
  - {stream: recurring, repeats: 10}
settings:
  semantics: warmup
metrics: [last_accuracy, group_count, ari, nmi]
