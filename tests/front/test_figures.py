import copy
import csv
import io
import json
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import to_hex
from sweep_fixtures import make_in_process_sweep_runner  # noqa: F401

from promptcl_lib import PromptCLError
from promptcl_lib.front import markup
from promptcl_lib.front.figures.charts import plot_bars, plot_task_curves
from promptcl_lib.front.figures.export import Exhibit, export
from promptcl_lib.front.figures.names import CHARTS
from promptcl_lib.front.figures.studies import load_studies
from promptcl_lib.front.figures.tables import (
    Table,
    build_full_table,
    build_summary_table,
    build_tables,
    format_csv,
    grid_table,
)
from promptcl_lib.front.plots import accuracy_curves, heat_map, method_style, panels
from promptcl_lib.front.stored import stored_result, stored_studies
from promptcl_lib.registry import METHODS
from promptcl_lib.storage.result_file import write_result

LDA_RESULT = stored_result("benchmark", "lda", "cifar100")


def store_result(directory, accuracy, provenance=(), **settings):
    result = copy.deepcopy(LDA_RESULT) | {"last_accuracy": accuracy}
    result["settings"] |= settings
    result["provenance"].pop("processor", None)
    result["provenance"] |= dict(provenance)
    write_result(directory / f"{len(list(directory.iterdir()))}/result.json", result)


def read_table_rows(directory):
    return grid_table(load_studies(directory)[0], "last_accuracy").rows


def test_mean_and_standard_error_over_seeds_but_never_over_settings(tmp_path):
    for seed, accuracy in enumerate([50, 60, 70]):
        store_result(tmp_path, accuracy, seed=seed)
    store_result(tmp_path, 70, seed=2, device="cpu")  # a repeat of the same run
    store_result(tmp_path, 10, shrinkage=0.5)
    store_result(tmp_path, 20, image_size=64)
    assert read_table_rows(tmp_path) == [
        ["method", "cifar100 image_size=64", "cifar100 image_size=96"],
        ["lda shrinkage=0.1", "20.0 (1)", "60.0 ± 5.8 (3)"],  # 10 / √3
        ["lda shrinkage=0.5", "missing", "10.0 (1)"],
    ]


@pytest.mark.parametrize(
    "difference", ["sets_hash", "weights_hash", "precision", "method_source_hash", "library_hash"]
)
def test_other_data_weights_precision_or_code_are_not_averaged(tmp_path, difference):
    store_result(tmp_path, 50, {difference: "one"}, seed=0)
    store_result(tmp_path, 70, {difference: "other"}, seed=1)
    assert [cell for row in read_table_rows(tmp_path)[1:] for cell in row[1:] if cell != "missing"] == [
        "50.0",
        "70.0",
    ]


def test_a_result_without_a_newer_setting_is_in_the_same_cell(tmp_path):
    earlier = {name: value for name, value in LDA_RESULT["settings"].items() if name != "repeat_images"}
    write_result(tmp_path / "earlier.json", LDA_RESULT | {"last_accuracy": 50, "settings": earlier})
    store_result(tmp_path, 70, seed=1, repeat_images=False)
    assert read_table_rows(tmp_path)[1] == ["lda", "60.0 ± 10.0"]


def test_the_summary_has_a_column_per_metric_and_omits_constant_labels(tmp_path):
    store_result(tmp_path, 50, seed=0)
    store_result(tmp_path, 10, shrinkage=0.5)
    study = replace(load_studies(tmp_path)[0], metrics=["last_accuracy", "group_count"])
    assert build_summary_table(study).rows == [
        ["method", "last accuracy (%)", "groups"],
        ["lda shrinkage=0.1", "50.0", "–"],
        ["lda shrinkage=0.5", "10.0", "–"],
    ]
    assert build_summary_table(study).caption.startswith("cifar100. One seed.")
    store_result(tmp_path, 70, seed=1)
    assert build_summary_table(load_studies(tmp_path)[0]).rows[1] == ["lda shrinkage=0.1", "2", "60.0 ± 10.0"]


def test_a_missing_run_shows_as_missing(run_sweep_text):
    run_sweep_text("methods: [ncm, lda]\nseeds: [0, 1]")
    for file in [*Path("runs").glob("*/ncm-*/result.json"), *Path("runs").glob("*/lda-seed1-*/result.json")]:
        file.unlink()
    (study,) = load_studies("runs")
    _, ncm, lda = grid_table(study, "last_accuracy").rows
    assert (ncm[1], lda[1].partition(" ")[2], study.missing) == ("missing", "(1 of 2)", 3)
    rows = list(csv.DictReader(io.StringIO(format_csv(study))))
    assert [(row["seeds"], row["last_accuracy_se"]) for row in rows] == [("0", ""), ("1", "")]
    assert float(rows[1]["last_accuracy"]) == study.results[0]["last_accuracy"]


def test_every_chart_is_drawn_with_users_text_escaped(run_sweep_text, tmp_path):
    special_text = r"=$\oops$ <b>|"
    text = {
        "title": special_text,
        "figures": CHARTS,
        "methods": [{"method": "adapromptcl", "label": special_text, "radius": [0, 1]}, "ncm"],
    }
    run_sweep_text(json.dumps(text))
    exhibit = Exhibit.of(*load_studies("runs"))
    output_directory = tmp_path / "out"
    export([exhibit], output_directory)
    for kind in CHARTS:
        assert (output_directory / f"sweep-quick-{kind}.png").read_bytes().startswith(b"\x89PNG")
        assert (output_directory / f"sweep-quick-{kind}.pdf").read_bytes().startswith(b"%PDF")
    bars = [
        (bar.get_width(), to_hex(bar.get_facecolor()).upper())
        for bar in exhibit.charts["sweep-quick-bars"].axes[0].patches
    ]
    assert bars == [
        (r["last_accuracy"], method_style(r["settings"]["method"])["color"]) for r in exhibit.study.results
    ]
    assert "<b>" not in (output_directory / "index.html").read_text()
    assert r"=\$\\oops\$ \<b\>\| radius=0" in (output_directory / "sweep-quick.md").read_text()
    assert (
        r"=\$\textbackslash{}oops\$ \textless{}b\textgreater{}\textbar{} radius=0"
        in (output_directory / "sweep-quick.tex").read_text()
    )
    assert f'"\'{special_text} radius=0"' in (output_directory / "sweep-quick.csv").read_text()


def test_export_writes_nothing_if_it_would_overwrite_a_users_file(tmp_path):
    exhibits = [Exhibit.of(replace(stored_studies()["apg_layer"], figures=[]))]
    export(exhibits, tmp_path)
    (tmp_path / "index.html").unlink()
    export(exhibits, tmp_path)
    (tmp_path / "index.html").unlink()
    (tmp_path / "apg_layer-quick.tex").write_text("edited")
    with pytest.raises(PromptCLError, match=r"apg_layer-quick\.tex$"):
        export(exhibits, tmp_path)
    assert (tmp_path / "apg_layer-quick.tex").read_text() == "edited"
    assert not (tmp_path / "index.html").exists()


def test_shipped_results_are_labelled_with_their_code():
    study = stored_studies()["benchmark"]
    label = LDA_RESULT["provenance"]["library_hash"][:8]
    assert label in build_full_table(study).caption
    rows = {(row["method"], row["stream"]): row for row in csv.DictReader(io.StringIO(format_csv(study)))}
    assert rows["lda", "cifar100"]["code"] == f"promptcl 0.1.0, code {label}"


ONE_THREAD = {"hardware": "x86_64 CPU, AVX2, 1 thread", "processor": "Model A"}


@pytest.mark.parametrize(
    ("other_provenance", "is_comparable"),
    [
        (ONE_THREAD, True),
        (ONE_THREAD | {"processor": "Model B"}, False),
        (ONE_THREAD | {"hardware": "x86_64 CPU, AVX2, 2 threads"}, False),
        ({"hardware": ONE_THREAD["hardware"]}, False),
    ],
)
def test_a_table_has_seconds_only_from_one_processor_and_thread_count(
    tmp_path, other_provenance, is_comparable
):
    store_result(tmp_path, 50, ONE_THREAD)
    store_result(tmp_path, 60, other_provenance, shrinkage=0.5)
    (study,) = load_studies(tmp_path)
    assert ("seconds" in build_full_table(study).rows[0]) == is_comparable
    row = next(csv.DictReader(io.StringIO(format_csv(study))))
    assert float(row["seconds"]) == LDA_RESULT["seconds"]
    assert row["hardware"] == "x86_64 CPU, AVX2, 1 thread (Model A)"

    timed_study = replace(study, metrics=["seconds"])
    assert "seconds" in build_full_table(timed_study).rows[0]
    for table in build_tables(timed_study).values():
        assert "(Model A)" in table.caption
        assert ("not comparable" in table.caption) != is_comparable


def test_a_new_sweep_has_seconds_in_its_full_table(run_sweep_text):
    run_sweep_text("methods: [ncm, lda]")
    (study,) = load_studies("runs")
    table = build_full_table(study)
    assert "seconds" in table.rows[0]
    assert "unknown processor" not in table.caption


def test_results_without_a_processor_have_seconds_only_on_request(tmp_path):
    store_result(tmp_path, 50, {"hardware": "x86_64 CPU, AVX2, 1 threads"})
    store_result(tmp_path, 60, {"hardware": "x86_64 CPU, AVX2, 1 thread"}, seed=1)
    (study,) = load_studies(tmp_path)
    assert "seconds" not in build_full_table(study).rows[0]
    caption = grid_table(study, "seconds").caption
    assert caption.endswith("Seconds are on x86_64 CPU, AVX2, 1 thread (unknown processor).")


def test_each_method_has_its_own_colour():
    assert len({method_style(method)["color"] for method in [*METHODS, "Mine"]}) == len(METHODS) + 1


@given(st.lists(st.text("=+-@' ,\"\n07NA", min_size=1), min_size=1))
def test_csv_text_is_never_a_formula_and_can_be_read_back(cells):
    file = io.StringIO()
    markup.write_csv(file, [cells])
    (parsed,) = csv.reader(io.StringIO(file.getvalue()), quoting=csv.QUOTE_NONNUMERIC)
    assert not [cell for cell in parsed if cell.lstrip().startswith(tuple("=+-@")) and not cell[1:].isdigit()]
    is_escaped = [cell[0] == "'" and cell.lstrip("'").lstrip().startswith(tuple("=+-@")) for cell in parsed]
    unescaped = [cell[1:] if escaped else cell for cell, escaped in zip(parsed, is_escaped, strict=True)]
    assert unescaped == cells


def test_an_empty_directory_or_a_corrupt_result_is_reported(tmp_path):
    with pytest.raises(PromptCLError, match="holds no results"):
        load_studies(tmp_path)
    (tmp_path / "result.json").write_text('{"format": 1, "accur')
    with pytest.raises(PromptCLError, match=r"Cannot read the result .*result\.json"):
        load_studies(tmp_path)


def test_a_displayed_table_has_its_escaped_caption():
    html = Table([["method", "a"], ["lda", "1.0"]], "Forgetting on <b>.")._repr_html_()
    assert "Forgetting on &lt;b&gt;." in html


def test_identical_group_curves_are_all_visible():
    study = stored_studies()["benchmark"]
    cells = [cell for cell in study.cells if cell.column == "domains" and cell.results[0]["group_counts"]][:5]
    for figure in (
        plot_task_curves(replace(study, cells=cells)),
        accuracy_curves([c.results[0] for c in cells]),
    ):
        lines = figure.axes[1].lines
        assert len(lines) > 3
        assert all(list(line.get_ydata()) == list(range(1, 10)) for line in lines)
        assert all(lower.get_linewidth() > upper.get_linewidth() + 1 for lower, upper in pairwise(lines))


def test_many_methods_are_divided_among_panels():
    study = stored_studies()["benchmark"]
    cells = [cell for cell in study.cells if cell.column == "domains"]
    assert len(cells) >= 15
    for figure in (
        plot_task_curves(replace(study, cells=cells)),
        accuracy_curves([c.results[0] for c in cells]),
    ):
        line_counts = [len(axis.lines) for axis in figure.axes if "accuracy" in axis.get_ylabel()]
        assert sum(line_counts) == len(cells)
        assert max(line_counts) <= 6


def test_bars_show_each_seed_and_the_standard_error(tmp_path):
    for seed, accuracy in enumerate([50, 60, 70]):
        store_result(tmp_path, accuracy, seed=seed)
    store_result(tmp_path, 10, shrinkage=0.5)
    store_result(tmp_path, 20, shrinkage=0.9, image_size=64)
    other_axis, axis = plot_bars(load_studies(tmp_path)[0]).axes
    assert [(bar.get_width(), bar.get_center()[1]) for bar in axis.patches] == [(60, 0), (10, 1)]
    assert axis.collections[0].get_offsets().tolist() == [[50, 0], [60, 0], [70, 0]]
    assert list(axis.lines[0].get_xdata()) == pytest.approx([60 - 10 / 3**0.5, 60 + 10 / 3**0.5])
    assert [text.get_text() for text in other_axis.texts] == ["missing", "missing", "20.0"]


def test_a_heat_map_prints_its_entries_and_labels_its_colour_bar():
    _, axis = panels()
    mesh = heat_map(axis, [[0.25, float("nan")], [1, 0]], ["a", "b"], ["c", "d"], "{:.0%}", label="usage")
    assert [text.get_text() for text in axis.texts] == ["25%", "100%", "0%"]
    assert mesh.colorbar.ax.get_ylabel() == "usage"
