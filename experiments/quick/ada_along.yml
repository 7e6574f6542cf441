title: "AdaPromptCL: prompts and accuracy along the stream (its Figure 8)"
methods: [sprompts, adapromptcl]
streams:
  - {stream: recurring, repeats: 10}
  - overlap
metrics: [last_accuracy, group_count]
figures: along
