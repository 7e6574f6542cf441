"""Sweep files and their runs, executed in this process. tests/cli uses worker processes."""

import pytest
from sweep_fixtures import expand_shipped_sweep, make_in_process_sweep_runner  # noqa: F401

from promptcl_lib import PromptCLError
from promptcl_lib.front.figures.studies import load_studies
from promptcl_lib.front.shipped import WORKBOOK
from promptcl_lib.front.stored import stored_studies
from promptcl_lib.front.sweeps.expand import expand_sweep
from promptcl_lib.front.sweeps.run import run_sweep
from promptcl_lib.front.sweeps.schema import read_sweep

CANONICAL_SWEEP = """\
methods: [vpt, lda]
streams: [builtin]
seeds: [7]
settings:
  learning_rate: [0.001, 0.01]
  augment: [false]
  clip_norm: null
  prompt_blocks: [[0, 1]]
"""
INFORMAL_SWEEP = """\
# my sweep
methods: vpt, lda
seeds: 007
settings:
    learning_rate:
    - 1e-3
    - 1.0E-2   # too high?
    <<: {augment: no, clip_norm: ~}
    prompt_blocks: [0, 1]
"""


def expand_text(text, tmp_path, encoding="utf-8"):
    (tmp_path / "sweep.yml").write_bytes(text.encode(encoding))
    return expand_sweep(read_sweep(tmp_path / "sweep.yml"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_informal_syntax_gives_the_runs_of_the_canonical_file(tmp_path, encoding):
    canonical = expand_text(CANONICAL_SWEEP, tmp_path)
    informal = expand_text(INFORMAL_SWEEP.replace("\n", "\r\n"), tmp_path, encoding)
    assert [cell.row for cell in informal] == ["vpt learning_rate=0.001", "vpt learning_rate=0.01", "lda"]
    assert [run.plan.settings for cell in informal for run in cell.runs] == [
        run.plan.settings for cell in canonical for run in cell.runs
    ]
    expected = {
        "seed": 7,
        "augment": False,
        "clip_norm": None,
        "prompt_blocks": [0, 1],
        "learning_rate": 0.001,
    }
    assert informal[0].runs[0].plan.settings.items() >= expected.items()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("methods: vpt\nmethods: lda", "'methods' is repeated on line 2"),
        ("methods: vpt\nsettings:\n  epochs: 1\n  epochs: 2", "'epochs' is repeated on line 4"),
        ("methods: vpt\nseed: 1", "Unknown key 'seed'. Did you mean 'seeds'"),
        ("methods: [vpt, lda]\nsettings: {epoch: 1}", "Did you mean 'epochs'"),
        ("methods: {method: lda, epochs: 1}", "'epochs' for the method lda"),
        ("methods: vpt\nsettings: {epochs: [1, 0, x]}", r"(?s)epochs=.?0.*epochs='x'"),
        ("methods: vtp", "Did you mean 'vpt'"),
        ("methods: [vpt, vpt]", "is repeated"),
        ("methods: vpt\nseeds: [1, 1.0]", "seed is repeated"),
        ("methods: vpt\nseeds:", "seeds needs at least one"),
        ("methods: vpt\nstreams: cifar100", "promptcl prepare cifar100"),
        ("methods: vpt\nsettings: {epochs: []}", "epochs in settings needs a value"),
        ("methods: vpt\ntune: {max_train: [1, 2]}", "unlike max_train"),
        ("methods:\n\t- vpt", "indented with spaces"),
        ("methods: vpt\nsettings:\xa0\n  epochs: 1\n", "Line 2 has a no-break space"),
        ("", "Expected keys"),
        ("seeds: 1", "methods needs at least one value"),
        ("methods: {label: x}", "needs its name"),
        ("methods: vpt\nsettings: [epochs]", "settings needs `name: value` pairs"),
        ("methods: {method: vpt, epochs: {a: 1}}", "epochs in methods needs a value"),
        ("methods: vpt\nsettings: {seed: 1}", "Use the top-level key seeds"),
        ("methods: vpt\ntitle: [a, b]", "title needs a single value, not a list"),
        ("methods: vpt\nmetrics: forgeting\nfigures: bar", "(?s)mean 'forgetting'.*mean 'bars'"),
        ("methods: vpt\nprofile: quick\nsettings: {profile: paper}", "'profile' is repeated"),
        (f"methods: vpt\nsettings: {{epochs: &a {list(range(1, 999))}, batch_size: *a}}", "10,000 runs"),
    ],
)
def test_the_error_names_the_cause(tmp_path, monkeypatch, text, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(PromptCLError, match=message):
        expand_text(text, tmp_path)


@pytest.mark.parametrize(
    "file", sorted(WORKBOOK.glob("experiments/*/*.yml")), ids=lambda f: f"{f.parent.name}/{f.stem}"
)
def test_every_shipped_sweep_is_valid(file, tmp_path):
    cells = expand_shipped_sweep(read_sweep(file), tmp_path)
    assert {run.plan.settings["profile"] for cell in cells for run in cell.runs} == {file.parent.name}


@pytest.mark.parametrize("file", sorted(WORKBOOK.glob("experiments/quick/*.yml")), ids=lambda f: f.stem)
def test_stored_results_have_the_labels_and_settings_of_their_sweep_file(file, tmp_path):
    stored_cells = stored_studies()[file.stem].cells
    for cell, stored_cell in zip(expand_shipped_sweep(read_sweep(file), tmp_path), stored_cells, strict=True):
        assert (stored_cell.row, stored_cell.column) == (cell.row, cell.column)
        for run, result in zip(cell.runs, stored_cell.results, strict=True):
            expected = {name: run.plan.settings[name] for name in result["settings"]}
            assert result["settings"] == expected


def test_kept_results_count_as_finished_and_a_dry_run_writes_nothing(
    run_sweep_text, tmp_path, minimal_run_settings, capsys
):
    run_sweep_text("methods: ncm", keep="kept")
    assert run_sweep_text("methods: [ncm, lda]", keep="kept", output_dir="elsewhere") == [
        "lda on builtin, seed 0"
    ]
    assert [len(study.results) for study in load_studies("kept")] == [2]
    run_sweep("sweep.yml", settings=minimal_run_settings, output_dir="new", dry_run=True)
    assert capsys.readouterr().out.endswith("  ncm on builtin, seed 0\n  lda on builtin, seed 0\n")
    assert not (tmp_path / "new").exists()


def test_a_single_run_is_counted_in_the_singular(run_sweep_text, capsys):
    run_sweep_text("methods: [ncm, {method: lda, tune: {shrinkage: [0.1, 0.5]}}]", dry_run=True)
    output = capsys.readouterr().out
    assert "2 validation runs: 0 finished" in output
    assert "waits for its trials, with 1 run\n" in output
    assert "1 run: 0 finished" in output


def test_the_best_validation_trial_is_evaluated_on_the_test_images(run_sweep_text):
    text = "methods: [lda, ncm]\nseeds: [3, 4]\ntune: {shrinkage: [1, 1e-4, 0.5]}\nsettings: {val_share: 0.5}"
    assert len(run_sweep_text(text)) == 7
    final, trials = load_studies("runs")
    assert {(r["settings"]["eval_split"], r["settings"]["seed"]) for r in trials.results} == {("val", 3)}
    scores = {r["settings"]["shrinkage"]: r["last_accuracy"] for r in trials.results}
    assert len(set(scores.values())) > 1
    chosen = [(r["settings"]["eval_split"], r["settings"]["shrinkage"]) for r in final.cells[0].results]
    assert chosen == [("test", max(scores, key=scores.get))] * 2
