from notebook_runner import run_with_sliders


def test_other_parameters_are_followed_and_the_solutions_run(tmp_path):
    text = run_with_sliders(
        "00_task_streams",
        tmp_path,
        stream="builtin_bridge",
        seed=3,
        max_train=12,
        max_test=7,
        image_size=32,
        learning_rate=1e-6,
        epochs=1,
    )
    assert "3 tasks, 32 px, learning rate 1e-06" in text
    assert "abrupt: forgetting" in text
    assert "moved sliders: task_order\n" in text
