from notebook_runner import run_with_sliders


def test_other_parameters_are_followed_and_the_solutions_run(tmp_path):
    text = run_with_sliders(
        "01_prompts",
        tmp_path,
        stream="builtin_bridge",
        seed=3,
        max_train=12,
        max_test=5,
        image_size=32,
        prompt_length=3,
        block_count=2,
        step_count=4,
        learning_rate=0.1,
        pool_size=4,
        top_n=2,
    )
    assert "tokens (5, 5, 192) | prompt (2, 2, 3, 192)" in text
    assert "The 2 most used of the pool's 4 prompts" in text
    assert "dualprompt" in text
    assert "moved sliders: block length\n" in text
