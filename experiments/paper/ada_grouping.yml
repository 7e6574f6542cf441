title: "AdaPromptCL: grouping quality (its Table 3, Figure 5)"
profile: paper
methods:
  - {method: adapromptcl, label: No Refine, refinement: none}
  - {method: adapromptcl, label: AdaPromptCL}
streams:
  - {stream: vtab_rec, label: Rec10, repeats: 10, repeat_images: true}
seeds: [0, 1, 2, 3, 4]
settings:
  backbone: vit_base_patch16_224.sam_in1k
metrics: [group_count, ari, nmi]
figures: tsne
