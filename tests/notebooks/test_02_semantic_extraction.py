from notebook_runner import run_with_sliders


def test_other_parameters_are_followed_and_the_solutions_run(tmp_path):
    text = run_with_sliders(
        "02_semantic_extraction",
        tmp_path,
        stream="builtin_bridge",
        seed=3,
        max_train=11,
        image_size=32,
        warmup_steps=5,
        batch_size=6,
        prompt_rate=0.0125,
        head_rate=0.002,
        crop_area=0.8,
    )
    assert "Distance from 'letters 1' to the same images, after 5 steps" in text
    assert "mixture to each" in text
    assert "moved sliders: step\n" in text
