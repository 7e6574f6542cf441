"""Notebook 05 and its solutions, with other parameters."""

from notebook_runner import run_with_sliders


def test_scatter_rank_and_prior_slider_follow_the_parameters(tmp_path):
    parameters = {"seed": 2, "max_train": 15, "image_size": 32, "prior": 0.01, "batch_size": 8}
    outputs = run_with_sliders(
        "05_knowledge_pool", tmp_path, learning_rate=0.003, pool_epochs=1, **parameters
    )
    assert "3 images in 192 dimensions: rank 2" in outputs
    assert "initial prior=0.01\n" in outputs
