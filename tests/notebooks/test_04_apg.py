"""Notebook 04 and its solutions, with other parameters."""

import re

from notebook_runner import run_with_sliders


def test_tensor_shapes_and_attention_slider_follow_the_parameters(tmp_path):
    parameters = {"seed": 1, "max_train": 20, "image_size": 32, "epochs": 3, "batch_size": 7}
    parameters |= {"prompt_block": 10, "prompt_count": 3, "generator_heads": 2, "margin": 0.5}
    outputs = run_with_sliders("04_apg", tmp_path, learning_rate=0.003, scratch_epochs=1, **parameters)
    assert re.search(r"X_l +\(7, 5, 192\)", outputs)
    assert re.search(r"A +\(3, 2, 7, \d+\)", outputs)
    assert re.search(r"P +\(7, 3, 192\)", outputs)
    assert "initial epoch=3\n" in outputs
