"""The documentation agrees with the code and with the stored results."""

import re
import runpy
from pathlib import Path
from statistics import fmean

import nbformat
import pytest

from promptcl_lib import Experiment, load_stream
from promptcl_lib.contract import check_contract
from promptcl_lib.front.figures.names import CHARTS, METRICS
from promptcl_lib.front.figures.records import record_tables
from promptcl_lib.front.figures.tables import build_tables
from promptcl_lib.front.stored import stored_result, stored_studies
from promptcl_lib.front.sweeps.expand import expand_sweep
from promptcl_lib.front.sweeps.schema import SweepFile, read_sweep
from promptcl_lib.registry import METHODS
from promptcl_lib.settings import StreamSettings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("notebooks/*.ipynb"))]


def read_markdown(path):
    if path.suffix == ".ipynb":
        return "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "markdown")
    return path.read_text(encoding="utf-8")


def find_undocumented_names(names, page):
    markdown = read_markdown(ROOT / "docs" / page)
    return {name for name in names if f"`{name}`" not in markdown}


def read_code_block(page, language, index=0):
    return re.findall(rf"```{language}\n(.*?)```", read_markdown(ROOT / "docs" / page), re.DOTALL)[index]


def test_every_setting_and_method_is_documented():
    models = [StreamSettings, *(method.Settings for method in METHODS.values())]
    setting_names = [name for model in models for name in model.model_fields]
    assert not find_undocumented_names(setting_names, "settings.md")
    assert not find_undocumented_names(METHODS, "methods.md")


def test_every_field_of_a_new_or_stored_result_is_documented(make_small_learner):
    stream = load_stream("builtin", max_train=10, max_test=5, max_tasks=1)
    assert not find_undocumented_names(Experiment(make_small_learner("sprompts"), stream).run(), "runs.md")
    assert not find_undocumented_names(stored_result("benchmark", "adapromptcl", "cifar100"), "runs.md")


def test_every_log_key_and_prediction_column_is_documented(make_small_learner):
    experiment = Experiment(make_small_learner("vpt"), load_stream(max_train=10, max_test=5, max_tasks=1))
    experiment.run()
    names = [*experiment.training_log.records[0], *experiment.tabulate_predictions()]
    assert not find_undocumented_names(names, "inside-a-run.md")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for relative_path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_markdown(page)):
        target = page.parent / (relative_path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", read_markdown(target).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_example_sweep_is_valid_and_every_key_is_documented(tmp_path):
    path = tmp_path / "example.yml"
    path.write_text(read_code_block("sweeps.md", "yaml"))
    assert len(expand_sweep(read_sweep(path))) == 10
    assert not find_undocumented_names([*SweepFile.model_fields, *METRICS, *CHARTS], "sweeps.md")


def test_example_study_tunes_every_method_and_has_five_seeds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my_file.py").write_text(read_code_block("own-method.md", "python", 1))
    Path("manifest.csv").write_text(read_code_block("data.md", "csv"))
    Path("study.yml").write_text(read_code_block("own-method.md", "yaml"))
    cells = expand_sweep(read_sweep(Path("study.yml")))
    assert [cell.row for cell in cells] == ["SharedLora", "vpt", "lda"]
    assert {(len(cell.trials), len(cell.runs)) for cell in cells} == {(3, 5)}


@pytest.mark.parametrize(
    ("index", "class_name"), [(0, "FirstTaskOnly"), (1, "SharedLora"), (2, "DecayedPrompt")]
)
def test_example_method_satisfies_the_contract(tmp_path, small_vit, index, class_name):
    path = tmp_path / "example.py"
    path.write_text(read_code_block("own-method.md", "python", index))
    assert len(check_contract(f"{path}:{class_name}", backbone=small_vit)) == 6


@pytest.mark.parametrize(
    "page", ["README.md", "docs/results.md", "docs/methods.md", "docs/performance.md", "docs/calibration.md"]
)
def test_generated_tables_match_stored_results(page):
    expected_tables = record_tables()
    for study in stored_studies().values():
        expected_tables |= build_tables(study)
    table_pattern = runpy.run_path(ROOT / "experiments/update_docs.py")["MARKED_TABLE"]
    tables = table_pattern.findall(read_markdown(ROOT / page))
    assert tables
    for name, table in tables:
        assert table == expected_tables[name].markdown.partition("\n\n")[0] + "\n", "Run `make docs`."
        assert "missing" not in table


def test_readme_table_of_heads_matches_stored_results():
    cells = [
        ("benchmark", "lda", "domains"),
        ("classifiers_domains", "adapromptcl", "default"),
        ("classifiers_domains", "adapromptcl", "lda"),
        ("benchmark", "grouppool epochs=0", "domains"),
        ("benchmark", "grouppool", "domains"),
    ]
    table = re.search(r"^\| Features \|.*?\n\n", read_markdown(ROOT / "README.md"), re.DOTALL | re.MULTILINE)
    expected = [f"{stored_result(*cell)['last_accuracy']:.1f}" for cell in cells]
    assert re.findall(r"\| (\d+\.\d) (?=\|)", table[0]) == expected


@pytest.mark.parametrize(
    ("stream", "group_count"), [("cifar100", 1), ("domains", 9), ("recurring", 5), ("overlap", 5)]
)
def test_stored_runs_have_the_documented_group_count_with_both_task_vectors(stream, group_count):
    cells = [cell for cell in stored_studies()["benchmark_seeds"].cells if cell.column == stream]
    results = [result for cell in cells if cell.row.startswith("adapromptcl") for result in cell.results]
    assert [result["group_count"] for result in results] == [group_count] * 6


def test_stored_ncm_run_matches_its_authors_log():
    published = [97.8, 95.0, 94.0, 92.2, 92.08, 91.77, 89.74, 89.1, 88.16, 87.18]
    published += [85.45, 85.42, 84.98, 85.04, 83.81, 82.52, 82.14, 81.76, 81.91, 81.28]
    matrix = stored_result("published_ncm-paper", "ncm", "cifar100")["accuracy_matrix"]
    accuracies = [fmean(row) for row in matrix]
    assert accuracies[:3] == pytest.approx(published[:3], abs=0.01)
    assert accuracies == pytest.approx(published, abs=0.03)
