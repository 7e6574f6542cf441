"""`promptcl compare`, the best values of tables, and the table with one row per seed."""

import csv
import math
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev

import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sweep_fixtures import make_in_process_sweep_runner  # noqa: F401

from promptcl_lib import PromptCLError, compare_runs, load_seed_table
from promptcl_lib.cli.main import main
from promptcl_lib.front.figures.export import Exhibit, export
from promptcl_lib.front.figures.significance import compute_paired_difference
from promptcl_lib.front.figures.studies import build_studies
from promptcl_lib.front.figures.tables import build_full_table, build_summary_table, grid_table
from promptcl_lib.front.shipped import RESULTS
from promptcl_lib.storage.result_file import read_result, write_result

TEMPLATE = read_result(RESULTS / "quick/cifar100/lda.json")
FORMAT_1_SWEEP = Path(__file__).parents[1] / "format_1/sweep"
# Student's (1908) extra hours of sleep under two drugs, which is R's data set `sleep`.
SLEEP_1 = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
SLEEP_2 = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]
THREE_ACCURACIES = st.lists(st.integers(0, 400).map(lambda count: count / 4), min_size=3, max_size=3)


def make_results(method, values, first_seed=0, **settings):
    """Return one result per seed. Its last accuracy and its forgetting are both an item of `values`."""
    settings = TEMPLATE["settings"] | {"method": method} | settings
    data_name = f"{settings['stream']} {settings['max_test']} {settings['eval_split']}"
    return [
        TEMPLATE
        | {"label": method, "last_accuracy": value, "forgetting": value, "seconds": value}
        | {"settings": settings | {"seed": seed}}
        | {"provenance": TEMPLATE["provenance"] | {"data_hash": f"{data_name} {seed}"}}
        for seed, value in enumerate(values, first_seed)
    ]


def store_results(directory, results, suffix=""):
    for result in results:
        name = "{stream}/{method}-seed{seed}".format(**result["settings"])
        write_result(directory / f"{name}{suffix}/result.json", result)


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """./runs, with lda and ncm on the stream `first`, where the differences are 1, 2 and 3."""
    monkeypatch.chdir(tmp_path)
    store_results(tmp_path / "runs", make_results("lda", [51, 62, 73], stream="first"))
    store_results(tmp_path / "runs", make_results("ncm", [50, 60, 70], stream="first"))
    return Path("runs")


def test_the_test_agrees_with_the_published_analysis_of_students_sleep_data():
    (test,) = compare_runs(make_results("lda", SLEEP_1), make_results("ncm", SLEEP_2)).differences.values()
    assert test.difference == pytest.approx(-1.58)
    assert test.interval == pytest.approx((-2.4598858, -0.7001142))
    assert test.p_value == pytest.approx(0.002833, abs=1e-6)


@given(THREE_ACCURACIES, THREE_ACCURACIES, st.permutations(range(3)))
def test_three_seeds_agree_with_the_closed_form_in_any_order(values_a, values_b, order):
    differences = [a - b for a, b in zip(values_a, values_b, strict=True)]
    assume(stdev(differences))
    results_a = make_results("lda", values_a)
    results_b = [make_results("ncm", values_b)[index] for index in order]
    test = compute_paired_difference(results_a, results_b, "last_accuracy")
    mean = fmean(differences)
    error = stdev(differences) / math.sqrt(3)
    assert test.p_value == pytest.approx(1 - abs(mean) / math.sqrt(2 * error**2 + mean**2))
    half_width = 0.95 * math.sqrt(2 / (1 - 0.95**2)) * error
    assert test.interval == pytest.approx((mean - half_width, mean + half_width))
    reverse = compute_paired_difference(results_b, results_a, "last_accuracy")
    assert (reverse.difference, reverse.p_value) == pytest.approx((-mean, test.p_value))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("values", "p_value"), [([50.1, 60.1, 70.1], 0), ([50, 60, 70], 1)])
def test_a_constant_difference_has_a_p_value_and_a_note(values, p_value):
    comparison = compare_runs(make_results("lda", values), make_results("ncm", [50, 60, 70]))
    assert comparison.differences["cifar100"].p_value == p_value
    assert "the same for every seed" in str(comparison)


def test_two_common_seeds_give_a_difference_but_no_test():
    comparison = compare_runs(
        make_results("lda", [0, 61, 72]), make_results("ncm", [60, 70, 0], first_seed=1)
    )
    test = comparison.differences["cifar100"]
    assert (test.seeds, test.difference, test.interval, test.p_value) == ([1, 2], 1.5, None, None)
    assert comparison.table.rows[1][-1] == "too few seeds"
    assert comparison.notes[:2] == [
        "Seeds that only A has are omitted: 0.",
        "Seeds that only B has are omitted: 3.",
    ]


def test_a_comparison_of_seconds_notes_different_hardware():
    results_a, results_b = make_results("lda", [1]), make_results("ncm", [2])
    results_b[0]["provenance"]["processor"] = "Model B"
    assert "not comparable" in compare_runs(results_a, results_b, "seconds").notes[-1]
    assert "not comparable" not in str(compare_runs(results_a, results_b))


def test_unequal_conditions_are_noted():
    comparison = compare_runs(make_results("lda", [1], image_size=224), make_results("lda", [2]))
    assert "The conditions differ: image_size is 224 in A and 96 in B." in comparison.notes


@pytest.mark.parametrize(
    ("results_b", "options", "message"),
    [
        (make_results("ncm", [1], max_test=5), {}, "different data.*max_test is 400 in A and 5 in B"),
        (make_results("ncm", [1], eval_split="val"), {}, "different data.*eval_split is test in A"),
        ([TEMPLATE], {}, "different data.*the images or labels differ"),
        (make_results("ncm", [1], first_seed=4), {}, r"A has seeds \[0\] and B has \[4\]"),
        (make_results("ncm", [None]), {}, "ncm with seed 0 has no last_accuracy"),
        (make_results("ncm", [1]), {"metric": "forgeting"}, "Did you mean 'forgetting'"),
        (make_results("ncm", [1]), {"stream": "cifar"}, "Did you mean 'cifar100'"),
        ([{"label": "ncm"}], {}, "must have the fields"),
        ([], {}, "holds no finished run"),
        (None, {}, "argument runs_b"),
    ],
)
def test_runs_that_cannot_be_compared_are_refused(results_b, options, message):
    with pytest.raises(PromptCLError, match=message):
        compare_runs(make_results("lda", [2]), results_b, **options)


@pytest.mark.parametrize(
    "arguments",
    [
        ["runs:lda", "runs:ncm"],
        ["runs/first:lda", "runs:runs/ncm", "--stream", "first"],
        ["runs/*/lda-*", "runs/**/ncm-*/result.json"],
        [f"runs/first/{method}-seed{seed}" for method in ("lda", "ncm") for seed in range(3)],
    ],
)
def test_each_form_of_selection_prints_the_same_comparison(runs, arguments, capsys):
    assert main(["compare", *arguments]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("A is lda, and B is ncm.")
    # The standard error is 1 / √3, and the 97.5% quantile for two degrees of freedom is 4.303.
    assert " ".join(lines[3].split()) == "first 3 62.00 60.00 +2.00 -0.48 to +4.48 0.0742 not significant"
    assert "With 3 seeds" in lines[5]


def test_a_pattern_ignores_tuning_trials(runs, capsys):
    store_results(runs, make_results("lda", [0], stream="first", eval_split="val", shrinkage=1), "-trial")
    assert compare_runs("runs/*/lda-*", "runs/*/ncm-*").differences["first"].difference == 2
    assert main(["compare", *map(str, sorted(runs.glob("*/*")))]) == 0
    assert "+2.00" in capsys.readouterr().out


def test_each_common_stream_is_compared(runs):
    store_results(runs, make_results("lda", [10], stream="second") + make_results("lda", [0], stream="third"))
    store_results(runs, make_results("ncm", [15], stream="second"))
    comparison = compare_runs("runs:lda", "runs:ncm")
    differences = {stream: test.difference for stream, test in comparison.differences.items()}
    assert differences == {"first": 2, "second": -5}
    assert comparison.notes[1].startswith("On second: Too few seeds")
    assert comparison.notes[2] == "Streams that only A has are omitted: third."
    assert list(compare_runs("runs:lda", "runs:ncm", stream="second").differences) == ["second"]
    assert list(compare_runs("runs:lda", runs / "second/ncm-seed0").differences) == ["second"]
    with pytest.raises(PromptCLError, match="streams of A and B have different data"):
        compare_runs("runs/third", "runs:ncm")


def test_an_ambiguous_selection_lists_selectors_that_work(runs):
    store_results(runs, make_results("lda", [40, 50, 60], stream="first", shrinkage=0.5), "-other")
    with pytest.raises(PromptCLError, match="runs:lda is ambiguous") as error:
        compare_runs("runs:lda", "runs:ncm")
    labels = [line.strip().partition("  on ")[0] for line in str(error.value).splitlines()[1:]]
    tests = [compare_runs(f"runs:{label}", "runs:ncm").differences["first"] for label in labels]
    assert [test.difference for test in tests] == [2, -10]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["runs", "runs:ncm"], "runs is ambiguous"),
        (["runs:ldaa", "runs:ncm"], "Did you mean 'lda'"),
        (["lda", "ncm"], "No file or directory matches 'lda'"),
        ([":lda", "runs:ncm"], "No file or directory matches"),
        (["runs/first/lda-seed0", "runs/first/lda-seed1", "absent*"], "absent* does not exist"),
        ([f"runs/first/lda-seed{seed}" for seed in range(3)], "but they hold 1"),
    ],
)
def test_an_invalid_selection_is_reported(runs, arguments, message, capsys):
    assert main(["compare", *arguments]) == 1
    assert message in capsys.readouterr().err


def test_a_sweep_of_format_1_is_compared_and_tabulated():
    comparison = compare_runs(f"{FORMAT_1_SWEEP}:ncm", f"{FORMAT_1_SWEEP}:lda")
    assert comparison.label_b == "lda shrinkage=0.3"
    assert comparison.differences["shapes"].difference == pytest.approx(100 / 12)
    assert list(load_seed_table(FORMAT_1_SWEEP)["last_accuracy"].round(1)) == [16.7, 8.3]


def test_comparing_shipped_results_does_not_import_pytorch():
    selectors = [f"{RESULTS}:benchmark_seeds-quick/{method}" for method in ("grouppool", "ranpac")]
    command = [sys.executable, "-X", "importtime", "-m", "promptcl_lib", "compare", *selectors]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert process.stdout.count("A is higher") == 4
    assert "torch" not in {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}


def make_study(*result_lists):
    (study,) = build_studies([result for results in result_lists for result in results], {})
    return replace(study, metrics=["last_accuracy", "forgetting", "seconds"], figures=[])


def list_best_texts(table):
    return sorted(table.rows[row][column] for row, column in table.best_cells)


def test_the_best_value_is_marked_in_every_format(tmp_path):
    study = make_study(make_results("lda", [55, 65.5, 76]), make_results("<ncm>", [50, 60, 70]))
    table = grid_table(study, "last_accuracy")
    assert "| \\<ncm\\> | 60.0 ± 5.8 |\n| lda | **65.5 ± 6.1** |" in table.markdown
    assert r"lda & \textbf{65.5 $\pm$ 6.1} \\" in table.latex
    assert "*65.5 ± 6.1\n* significantly better" in repr(table)
    assert "bold only if it is significantly better" in table.caption
    export([Exhibit.of(study)], tmp_path)
    for page in (table._repr_html_(), (tmp_path / "index.html").read_text()):
        assert "<strong>65.5 ± 6.1</strong>" in page
        assert "<ncm>" not in page
    assert list_best_texts(grid_table(study, "forgetting")) == ["60.0 ± 5.8"]
    assert not grid_table(study, "seconds").best_cells
    assert build_summary_table(study).best_cells == {(2, 1), (1, 2)}
    assert list_best_texts(build_full_table(study)) == ["60.0 ± 5.8", "65.5 ± 6.1"]


@pytest.mark.parametrize(
    "third_results",
    [
        make_results("vpt", [0, 30, 70]),
        make_results("vpt", [0, 1]),
        make_results("vpt", [0, 1, 2], first_seed=3),
    ],
    ids=["not significant", "two seeds", "other seeds"],
)
def test_no_value_is_marked_unless_it_beats_even_the_last(third_results):
    study = make_study(make_results("lda", [55, 65.5, 76]), make_results("ncm", [50, 60, 70]), third_results)
    assert not grid_table(study, "last_accuracy").best_cells


def test_a_caption_says_that_there_are_too_few_seeds_only_if_methods_are_compared():
    table = grid_table(make_study(make_results("lda", [90]), make_results("ncm", [10])), "last_accuracy")
    assert table.caption.endswith("needs 3 seeds of every method.")
    table = grid_table(make_study(make_results("lda", [1, 2, 3])), "last_accuracy")
    assert (table.best_cells, table.caption.endswith("test images.")) == (set(), True)


@given(st.lists(THREE_ACCURACIES, min_size=2, max_size=3), st.integers(0, 150))
def test_a_value_is_marked_exactly_if_compare_finds_it_higher_than_all_others(value_lists, offset):
    value_lists[0] = [value + offset for value in value_lists[0]]
    result_lists = [make_results(f"method{index}", values) for index, values in enumerate(value_lists)]
    expected_cells = {
        (1 + index, 1)
        for index, a in enumerate(result_lists)
        if all(compare_runs(a, b).table.rows[1][-1] == "A is higher" for b in result_lists if b is not a)
    }
    assert grid_table(make_study(*result_lists), "last_accuracy").best_cells == expected_cells


def test_a_sweep_writes_one_row_per_seed(run_sweep_text):
    text = "methods: [{method: lda, label: '=1+1', tune: {shrinkage: [0.5]}}, ncm]\nseeds: [3, 4]"
    run_sweep_text(text)
    path = Path("runs/sweeps/sweep-quick-seeds.csv")
    frame = load_seed_table("runs")
    expected_rows = [["=1+1", 3], ["=1+1", 4], ["ncm", 3], ["ncm", 4]]
    assert frame[["method", "seed"]].to_numpy().tolist() == expected_rows
    assert list(frame["shrinkage"].fillna(0)) == [0.5, 0.5, 0, 0]
    results = {
        result["provenance"]["run_id"]: result for result in map(read_result, Path("runs").glob("b*/*"))
    }
    assert list(frame["last_accuracy"]) == [results[run_id]["last_accuracy"] for run_id in frame["run_id"]]

    parsed = pd.read_csv(path)
    assert list(parsed["method"]) == ["'=1+1", "'=1+1", "ncm", "ncm"]
    pd.testing.assert_index_equal(parsed.columns, frame.columns)
    numbers = frame.select_dtypes("number")
    pd.testing.assert_frame_equal(parsed[numbers.columns], numbers)
    (trial,) = csv.DictReader(path.with_name("sweep-quick_tuning-seeds.csv").read_text().splitlines())
    assert [trial["run_id"]] == list(load_seed_table("runs", "sweep-quick_tuning")["run_id"])
    assert compare_runs("runs:=1+1", "runs:ncm").differences["builtin"].seeds == [3, 4]

    assert run_sweep_text(text) == []
    path.write_text("edited")
    with pytest.raises(PromptCLError, match=r"sweep-quick-seeds\.csv$"):
        run_sweep_text(text)
    assert path.read_text() == "edited"
    with pytest.raises(PromptCLError, match="Did you mean 'sweep-quick'"):
        load_seed_table("runs", "sweep-quik")
