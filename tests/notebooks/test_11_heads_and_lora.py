"""Notebook 11 and its solutions, with other parameters."""

from notebook_runner import run_with_sliders


def test_lora_size_and_shrinkage_slider_follow_the_parameters(tmp_path):
    parameters = {"seed": 1, "task_count": 2, "max_train": 10, "image_size": 32, "head_steps": 10}
    outputs = run_with_sliders(
        "11_heads_and_lora", tmp_path, shrinkage=0.001, rank=1, lora_steps=2, **parameters
    )
    assert "LoRA trains 768 numbers" in outputs  # rank * (192 + 3 * 192)
    assert "initial shrinkage=0.001\n" in outputs
