title: "AdaPromptCL: backbones (its Table 4)"
methods: [dualprompt, sprompts, adapromptcl]
streams:
  - {stream: recurring, label: "recurring, ViT-Ti"}
  - {stream: recurring, label: "recurring, ViT-S", backbone: vit_small_patch16_224.augreg_in21k_ft_in1k}
figures: bars
