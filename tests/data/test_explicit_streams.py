"""Streams whose classes, task sizes or datasets are listed, in settings and in sweep files."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import make_noise_images, save_class_directories
from hypothesis import given
from hypothesis import strategies as st

from promptcl_lib import PromptCLError, load_stream
from promptcl_lib.data.catalogue import list_input_paths
from promptcl_lib.data.prepared import write_prepared
from promptcl_lib.experiment import Plan
from promptcl_lib.front.sweeps.expand import expand_sweep
from promptcl_lib.front.sweeps.schema import read_sweep
from promptcl_lib.run_identity import compute_run_id
from promptcl_lib.settings import StreamSettings
from promptcl_lib.storage.hashing import hash_metadata

NAMES = ["oak tree", "007", "café", "tench, Tinca", "no"]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("explicit") / "five"
    write_prepared(directory, make_noise_images(NAMES, 3, 0), make_noise_images(NAMES, 1, 1))
    return directory


def list_task_classes(stream):
    assert [task.test.classes for task in stream] == [task.train.classes for task in stream]
    return [set(task.train.classes) for task in stream]


def collect_digests(images):
    return {example.digest for example in images}


def expand_text(text, directory):
    (directory / "sweep.yml").write_text(text)
    return expand_sweep(read_sweep(directory / "sweep.yml"))


@given(st.permutations(NAMES), st.sets(st.integers(1, 4)), st.integers(0, 9))
def test_tasks_are_consecutive_slices_of_the_class_order(dataset, order, boundaries, seed):
    expected = np.split(order, sorted(boundaries))
    stream = load_stream(dataset, class_order=order, tasks=list(map(len, expected)), seed=seed)
    assert list_task_classes(stream) == list(map(set, expected))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        *[(value, (3, 2)) for value in ("3,2", "[3, 2]", "(3 2)", [3, 2], np.array([3, 2]), range(3, 1, -1))],
        (torch.tensor([3, 2]), (3, 2)),
        *[(value, (5,)) for value in ("[5]", "5,", [5])],
        *[(value, 5) for value in ("5", " 5 ", "5.0", 5, np.int64(5))],
        ("null", None),
    ],
)
def test_tasks_is_a_count_or_a_list_of_sizes(value, expected):
    assert StreamSettings.resolve({"tasks": value}).tasks == expected


@pytest.mark.parametrize(
    "value", ['oak tree, 007,cafe\u0301,"tench, Tinca", no', str(NAMES), tuple(NAMES), np.array(NAMES)]
)
def test_class_order_is_parsed_from_text_and_sequences(value):
    assert StreamSettings.resolve({"class_order": value}).class_order == tuple(NAMES)


@pytest.mark.parametrize(
    "text",
    [
        "oak tree\n007\ncafé\ntench, Tinca\nno",
        '\ufeffoak tree \r\n\r\n007\r\ncafe\u0301\r\n"tench, Tinca"\r\nno\r\n\r\n',
        'oak tree,007,café,"tench, Tinca",no\n',
        '[\n "oak tree",\n "007",\n "caf\\u00e9",\n "tench, Tinca",\n "no"\n]\n',
    ],
)
def test_class_order_file_equals_the_list(dataset, tmp_path, text):
    (tmp_path / "order.txt").write_bytes(text.encode())
    stream = load_stream(dataset, class_order=tmp_path / "order.txt", tasks=5)
    assert list_task_classes(stream) == [{name} for name in NAMES]


def test_identity_has_the_contents_of_a_class_order_file(dataset, tmp_path):
    def get_run_id(class_order):
        return compute_run_id(Plan.make("ncm", dataset, class_order=class_order).settings)

    path = tmp_path / "order.txt"
    path.write_text("no\n007\n")
    assert get_run_id(str(path)) == get_run_id("no,007")
    path.write_text("007\nno\n")
    assert get_run_id(str(path)) != get_run_id("no,007")


def test_stream_settings_keep_the_serialised_form_of_stored_runs():
    expected = {"profile": "quick", "seed": 0, "eval_split": "test", "tasks": 5, "first_task": None}
    expected |= {"class_order": "icarl", "max_tasks": None, "repeats": 2, "repeat_images": False}
    expected |= {"overlap": 50, "shared_labels": False, "max_train": 1000, "max_test": 400}
    expected |= {"val_share": 0.2, "views": "auto"}
    assert StreamSettings.resolve({"tasks": "5", "class_order": "iCaRL"}).model_dump(mode="json") == expected


def test_sizes_reproduce_a_larger_first_task(data_dir):
    expected = load_stream("cifar100", data_dir=data_dir, first_task=50, tasks=2, class_order="icarl")
    stream = load_stream("cifar100", data_dir=data_dir, tasks="50,25,25", class_order="icarl")
    assert (stream.data_hash, stream.settings.max_train) == (expected.data_hash, None)


def test_omitted_classes_are_reported(dataset):
    stream = load_stream(dataset, class_order="no,007", tasks=2)
    assert list_task_classes(stream) == [{"no"}, {"007"}]
    assert stream.notes[0].startswith("Left out by class_order: 3 of 5 classes")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tasks": "3,3"}, "add up to 6, but five has 5 classes"),
        ({"tasks": "1,2", "class_order": "no,007"}, "add up to 3, but class_order has 2"),
        ({"tasks": "5,0"}, "tasks='0'.*greater than or equal to 1"),
        ({"tasks": "[]"}, "at least 1 item"),
        ({"tasks": True}, "not a boolean"),
        ({"tasks": "3,2", "first_task": 1}, "cannot be combined"),
        ({"class_order": "no,oak_tree"}, "'oak_tree'. Did you mean 'oak tree'"),
        ({"class_order": "no,007,no"}, "'no' is listed 2 times"),
        ({"class_order": "sortd"}, "Did you mean 'sorted'"),
        ({"class_order": "missing.txt"}, "existing file"),
        ({"class_order": "[a, b"}, "is not a list"),
        ({"class_order": {"no", "007"}}, "list of class names"),
    ],
)
def test_invalid_list_is_rejected_with_the_reason(dataset, settings, message):
    with pytest.raises(PromptCLError, match=message):
        load_stream(dataset, **settings)


@given(st.lists(st.sampled_from(["mnist", "dtd", "gtsrb"]), min_size=2, max_size=6), st.integers(0, 9))
def test_listed_datasets_arrive_in_order_and_repeats_partition_the_training_images(data_dir, names, seed):
    stream = load_stream(", ".join(names), data_dir=data_dir, seed=seed)
    assert [task.source for task in stream] == names
    for name in set(names):
        tasks = [task for task in stream if task.source == name]
        digests = [example.digest for task in tasks for example in task.train]
        assert len(digests) == len(set(digests)) == 40
        assert len({(task.test.key, *task.train.classes) for task in tasks}) == 1


def test_forms_of_a_dataset_list_are_equivalent(data_dir):
    expected = load_stream("dtd,mnist,dtd", data_dir=data_dir, repeat_images=True)
    assert [(task.name, len(task.train), task.train.classes[0]) for task in expected] == [
        ("dtd #1", 40, "dtd/c0"),
        ("mnist", 40, "mnist/c0"),
        ("dtd #2", 40, "dtd/c0"),
    ]
    items = [data_dir / "dtd", "mnist/", "dtd"]
    assert load_stream(items, data_dir=data_dir, repeat_images=True).data_hash == expected.data_hash
    assert Plan.make("ncm", items, data_dir, repeat_images=True).load_stream().data_hash == expected.data_hash
    assert [len(task.train) for task in load_stream("dtd,", data_dir=data_dir)] == [40]


def test_existing_directory_may_have_a_comma_and_equal_names_are_distinguished(data_dir, tmp_path):
    for name, source in (("a,b", "dtd"), ("day/set", "dtd"), ("night/set", "mnist")):
        shutil.copytree(data_dir / source, tmp_path / name)
    assert [task.name for task in load_stream("a,b", data_dir=tmp_path)] == ["a,b 1", "a,b 2"]
    assert [task.name for task in load_stream("night/set,day/set", data_dir=tmp_path)] == [
        "night/set",
        "day/set",
    ]


def test_input_paths_cover_every_item_or_are_unknown(data_dir, tmp_path):
    for name in ("dtd", "mnist"):
        shutil.copytree(data_dir / name, tmp_path / name)
    (tmp_path / "list.csv").write_text("path,label\n")
    paths = list_input_paths("dtd,mnist", tmp_path, StreamSettings())
    previous_hash = hash_metadata(paths)
    (tmp_path / "mnist/classes.txt").write_text("a\nb\nc\nd\n")
    assert hash_metadata(paths) != previous_hash
    assert list_input_paths("list.csv", tmp_path, StreamSettings()) is None
    assert list_input_paths("dtd,list.csv", tmp_path, StreamSettings()) is None
    assert list_input_paths("dtd", tmp_path, StreamSettings(class_order=("c0", "c1"))) is None


def test_copies_in_listed_datasets_stay_on_one_side_of_the_holdout(tmp_path):
    images = make_noise_images("ab", 10, 0)
    save_class_directories(tmp_path / "first", images)
    save_class_directories(tmp_path / "second", images + make_noise_images("ab", 10, 1))
    first, second = load_stream("first,second", data_dir=tmp_path)
    assert not collect_digests(first.train + second.train) & collect_digests(first.test + second.test)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("dtd,mnsit", {}, "lists 'mnsit'.*Did you mean 'mnist'"),
        ("dtd,,mnist", {}, "Item 2 .* is empty"),
        ("dtd,domains", {}, "'domains' is a stream"),
        ("dtd,mnist", {"tasks": 2}, "'tasks' does not apply"),
        ("dtd,mnist", {"class_order": "sorted"}, "'class_order' does not apply"),
        ("dtd,mnist", {"repeat_images": True}, "'repeat_images' does not apply"),
        pytest.param("dtd," * 1001, {}, "limit is 1,000", id="too many"),
    ],
)
def test_invalid_dataset_list_is_rejected_with_the_reason(data_dir, name, settings, message):
    with pytest.raises(PromptCLError, match=message):
        load_stream(name, data_dir=data_dir, **settings)


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("tasks: [3, 2]", [3, 2]),
        ("tasks: [[3, 2]]", [[3, 2]]),
        ("tasks: 3,2", [[3, 2]]),
        ("tasks: [[3, 2], [1, 4], 5]", [[3, 2], [1, 4], 5]),
        ("class_order: [sorted, seeded]", ["sorted", "seeded"]),
        ("class_order: [[no, 007]]", [["no", "007"]]),
        ("class_order: [order.txt, sorted]", [["007", "no"], "sorted"]),
    ],
)
def test_flat_list_in_a_sweep_is_an_axis_and_a_nested_one_is_a_value(dataset, tmp_path, setting, expected):
    (tmp_path / "order.txt").write_text("007\nno\n")
    cells = expand_text(f"methods: ncm\nstreams: {dataset}\nsettings:\n  {setting}\n", tmp_path)
    runs = [cell.runs[0] for cell in cells]
    assert [run.plan.settings[setting.partition(":")[0]] for run in runs] == expected
    assert [Plan.make(**run.notebook_parameters).settings for run in runs] == [
        run.plan.settings for run in runs
    ]
    assert ("order.txt" in setting) == (cells[0].column == "five class_order=order.txt")


@pytest.mark.parametrize("setting", ["tasks: [3, 1, 1]", "class_order: [no, 007]"])
def test_flat_list_that_cannot_be_an_axis_gets_a_hint(dataset, tmp_path, setting):
    with pytest.raises(PromptCLError, match=r"nest it: \w+: \[\["):
        expand_text(f"methods: ncm\nstreams: {dataset}\nsettings:\n  {setting}\n", tmp_path)


def test_documented_sweep_has_the_streams_that_its_comments_state(data_dir, tmp_path):
    page = (Path(__file__).parents[2] / "docs/data.md").read_text(encoding="utf-8")
    text = page.partition("```yaml\n")[2].partition("```")[0]
    plans = [cell.runs[0].plan for cell in expand_text(f"{text}data_dir: {data_dir}\n", tmp_path)]
    assert [len(plan.load_stream()) for plan in plans[:4]] == [3, 5, 10, 3]
    assert plans[4].stream_settings.class_order == ("7", "1", "4", "9")


@pytest.mark.parametrize("streams", ["[[b, a]]", '["b,a"]', "[{stream: [b, a]}]", "\n  - b,a"])
def test_sweep_lists_datasets_beside_its_file(data_dir, tmp_path, streams):
    shutil.copytree(data_dir / "dtd", tmp_path / "a")
    shutil.copytree(data_dir / "mnist", tmp_path / "b")
    (cell,) = expand_text(f"methods: ncm\nstreams: {streams}\n", tmp_path)
    assert cell.column == "b,a"
    assert [task.name for task in cell.runs[0].plan.load_stream()] == ["b", "a"]
