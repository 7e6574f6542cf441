title: "AdaPromptCL: backbones (its Table 4)"
profile: paper
methods: [l2p, vpt, lae, dualprompt, sprompts, adapromptcl]
streams:
  - {stream: vtab_rec, label: Rec2, repeats: 2, repeat_images: true}
  - {stream: vtab_rec, label: Rec5, repeats: 5, repeat_images: true}
  - {stream: vtab_rec, label: Rec10, repeats: 10, repeat_images: true}
seeds: [0, 1, 2, 3, 4]
settings:
  backbone: [vit_small_patch16_224.augreg_in21k_ft_in1k, vit_tiny_patch16_224.augreg_in21k_ft_in1k]
figures: bars
