title: "GroupPool: ablations, on validation images"
methods:
  - grouppool
  - {method: grouppool, label: no adapter, epochs: 0}
  - {method: grouppool, label: no summaries, summaries: false}
  - {method: grouppool, label: no drift map, drift_ridge: null}
  - {method: grouppool, label: no averaging, averaging: false}
  - {method: grouppool, label: one head, mixture: false}
  - {method: grouppool, label: no cosine blend, cosine_blend: false}
  - {method: grouppool, label: no class axes, class_rank: 0}
  - {method: grouppool, label: dense pools, pool_rank: null}
  - {method: grouppool, label: a group per task, max_separation: 0}
  - {method: grouppool, label: prefix recipe, adapter: prefix}
streams:
  - {stream: cifar100, max_tasks: 4}
  - {stream: domains, max_tasks: 6}
settings:
  eval_split: val
metrics: last_accuracy
