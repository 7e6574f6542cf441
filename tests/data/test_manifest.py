"""CSV manifests, compared with class directories of the same images."""

import csv
import io

import numpy as np
import pytest
from conftest import make_noise_images, save_class_directories
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from promptcl_lib import PromptCLError, load_stream
from promptcl_lib.data import manifest_file
from promptcl_lib.front.sweeps.expand import expand_sweep
from promptcl_lib.front.sweeps.schema import read_sweep

CLASSES = ["café", "oak, red", 'say "a"; b', "NA"]
TASKS = dict(zip(CLASSES, [10, 2, 2, 2], strict=True))
HEADER = ["path", "label", "split"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    directory = tmp_path_factory.mktemp("manifest")
    save_class_directories(directory / "set/train", make_noise_images(CLASSES, 5, 0))
    save_class_directories(directory / "set/test", make_noise_images(CLASSES, 2, 1))
    for index, image in enumerate(make_noise_images("a", 9, 2).images):
        image.save(directory / f"{index}.png")
    (directory / "broken.png").write_text("not an image")
    return directory


@pytest.fixture(scope="module")
def rows(root):
    paths = sorted(path.relative_to(root) for path in root.glob("set/*/*/*.png"))
    return [[path.as_posix(), path.parts[2], path.parts[1]] for path in paths]


def format_csv(rows, **options):
    buffer = io.StringIO()
    csv.writer(buffer, **options).writerows(rows)
    return buffer.getvalue()


def load_text(root, text, **settings):
    (root / "list.csv").write_bytes(text.encode())
    return load_stream(root / "list.csv", **settings)


@given(
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    lineterminator=st.sampled_from(["\n", "\r\n", "\r"]),
    prefix=st.sampled_from(["", "\ufeff", "sep=;\n", "My images\n\n"]),
    header=st.sampled_from([HEADER, [" Path", "LABEL ", "Split"], ["File Name", "Class", "split"]]),
    columns=st.permutations(range(4)),
    separator=st.sampled_from("/\\"),
    random=st.randoms(),
)
def test_spreadsheet_dialects_equal_the_class_directories(
    root, rows, prefix, header, columns, separator, random, delimiter, quoting, lineterminator
):
    records = [
        [path.replace("/", separator), f"{label} ", split.title(), "a\nb"] for path, label, split in rows
    ]
    records += [[""] * 4] * 3
    random.shuffle(records)
    records = [[record[column] for column in columns] for record in [[*header, "notes"], *records]]
    text = format_csv(records, delimiter=delimiter, quoting=quoting, lineterminator=lineterminator)
    stream = load_text(root, f"{prefix}{text}\n\n")
    assert stream.data_hash == load_stream(root / "set").data_hash
    assert stream.notes == [f"Ignored columns of {root / 'list.csv'}: notes."]


@pytest.mark.parametrize("eval_split", ["test", "val"])
@pytest.mark.parametrize("empty_columns", [[], ["split", "task"]])
def test_manifest_without_splits_gets_the_holdout_of_directories(root, rows, eval_split, empty_columns):
    records = [[root / path, label] for path, label, split in rows if split == "train"]
    stream = load_text(root, format_csv([["path", "label", *empty_columns], *records]), eval_split=eval_split)
    assert stream.data_hash == load_stream(root / "set/train", eval_split=eval_split).data_hash


@pytest.mark.parametrize("number_format", [".1f", "03d", ".2E"])
def test_task_column_equals_a_class_order_with_sizes(root, rows, number_format):
    records = [[*row, format(TASKS[row[1]], number_format if row[2] == "test" else "")] for row in rows]
    text = format_csv([[*HEADER, "task"], *records])
    stream = load_text(root, text, seed=3)
    expected = load_stream(root / "set", class_order=CLASSES[::-1], tasks=[3, 1], seed=3)
    assert [task.name for task in stream] == ["list 2", "list 10"]
    assert stream.data_hash == expected.data_hash
    with pytest.raises(PromptCLError, match="'tasks' does not apply"):
        load_text(root, text, tasks=2)
    with pytest.raises(PromptCLError, match="has tasks of its own"):
        load_stream("set,list.csv", data_dir=root)


def test_class_may_recur_and_leaks_between_tasks_are_reported(root):
    stream = load_text(
        root,
        "path,label,split,task\n0.png,a,train,day\n1.png,a,test,day\n"
        "2.png,b,train,night\n0.png,a,test,night\n3.png,b,test,night\n",
    )
    assert [(task.train.classes, task.test.classes) for task in stream] == [
        (["a"], ["a"]),
        (["b"], ["a", "b"]),
    ]
    assert stream.notes == [
        "Test images of task night of list.csv that (nearly) duplicate the training images of task day of "
        "list.csv: 1 of 2 (1 identical). The split is left as it is."
    ]


def test_holdout_of_each_task_avoids_the_training_images_of_others(root):
    records = [[f"{index}.png", "a", task] for task in range(3) for index in range(task, task + 7)]
    stream = load_text(root, format_csv([["path", "label", "task"], *records]))
    train, test = (
        {example.digest for task in stream for example in getattr(task, split)} for split in ("train", "test")
    )
    assert len(stream) == 3
    assert not train & test


def test_validation_rows_serve_only_without_test_rows(root):
    text = "path,label,split\n0.png,a,train\n1.png,a,validation\n2.png,a,val\n"
    assert len(load_text(root, text)[0].test) == 2
    stream = load_text(root, f"{text}3.png,a,test\n")
    assert (len(stream[0].train), len(stream[0].test)) == (1, 1)
    assert "2 val rows" in stream.notes[0]


def test_tasks_share_one_sample_range(tmp_path):
    records = []
    for index, value in enumerate([500, 600, 3000, 4000]):
        Image.fromarray(np.full((8, 8), value, np.uint16)).save(tmp_path / f"{index}.png")
        records.append([f"{index}.png", "a", ["train", "test"][index % 2], index // 2])
    stream = load_text(tmp_path, format_csv([[*HEADER, "task"], *records]))
    assert [task.train.images[0].getpixel((0, 0))[0] for task in stream] == [500 // 16, 3000 // 16]


def test_edits_change_the_data_hash(tmp_path):
    images = make_noise_images("a", 4, 0).images
    for index in range(3):
        images[index].save(tmp_path / f"{index}.png")
    text = "path,label,split\n0.png,a,train\n1.png,a,train\n2.png,a,test\n"
    hashes = [
        load_text(tmp_path, variant).data_hash for variant in (text, text.replace("1.png,a", "1.png,b"))
    ]
    images[3].save(tmp_path / "0.png")
    assert len({*hashes, load_text(tmp_path, text).data_hash}) == 3


def test_similar_labels_are_reported(root):
    stream = load_text(root, "path,label\n0.png,cat\n1.png,cat\n2.png,Cat\n")
    assert stream.notes[0].endswith("kept distinct:\n  'Cat', 'cat'")


def test_sweep_reads_a_manifest_beside_its_file_and_selects_the_label_column(root):
    (root / "list.csv").write_text("path,label,Genus\n0.png,a,x\n1.png,a,x\n")
    (root / "sweep.yml").write_text(
        "methods: ncm\nstreams: list.csv\nsettings: {label_column: [null, genus]}"
    )
    runs = [cell.runs[0] for cell in expand_sweep(read_sweep(root / "sweep.yml"))]
    assert [run.plan.load_stream()[0].train.classes for run in runs] == [["a"], ["x"]]
    assert [run.notebook_parameters["label_column"] for run in runs] == [None, "genus"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("0.png,a\n1.png,b\n", "no header.*'0.png,a'"),
        ("path,label\n", "no rows"),
        ("path,label,Label\n0.png,a,b\n", "several headings for the column label"),
        ("title\npath,label\n\n0.png,\n,a\n", "line 4: the label is empty.\n  line 5: the path is empty"),
        ('path,label,notes\n0.png,a,"x\ny"\n1.png,oak, red,z\n', "line 4: 4 cells, but the header has 3"),
        ('path,label\n0.png,a\n1.png,"a\n2.png,b\n', "Line 3 .* unclosed quote"),
        ('path,label,notes\n0.png,a,"x\n1.png,a,y\n', "Line 2 .* unclosed quote"),
        ("path,label,split\n0.png,a,train\n1.png,a,tset\n", "line 3: the split is 'tset'"),
        ("path,label,split\n0.png,a,train\n1.png,a\n", "split is empty on line 3, but not on line 2"),
        ("path,label,task\n0.png,a,\n1.png,a,1\n", "task is empty on line 2, but not on line 3"),
        ("path,label\n0.png,a\n0.png,b\n", "line 3: 0.png is 'b' here, but 'a' on line 2"),
        ("path,label\n0.png,a\nmissing.png,a\n", "line 3: there is no file missing.png"),
        (
            "path,label,task\n0.png,a,1\nbroken.png,a,2\n",
            r"images:\n  line 3: Cannot read .*broken.png[^\n]*$",
        ),
        ("path,label,split\n0.png,a,test\n", "no row whose split is train"),
        ("path,label,split\n0.png,a,train\n1.png,b,test\n", "no training images: b"),
        ("path,label,split,task\n0.png,a,train,1\n1.png,a,test,2\n", "task '2' on line 3 .* no train rows"),
        ("path,label,split,task\n0.png,a,train,1\n1.png,b,test,1\n", r"\(task 1\) has test classes"),
    ],
)
def test_invalid_manifest_is_rejected_with_the_line(root, text, message):
    with pytest.raises(PromptCLError, match=message):
        load_text(root, text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_rejected_with_the_remedy(tmp_path, encoding):
    (tmp_path / "list.csv").write_text("path,label\n0.png,café\n", encoding=encoding)
    with pytest.raises(PromptCLError, match="CSV UTF-8"):
        load_stream(tmp_path / "list.csv")


def test_line_limit_is_checked_before_any_row(root):
    with pytest.raises(PromptCLError, match="more than 2,000,000 lines"):
        load_text(root, "path,label\n" + "x\n" * manifest_file.MAX_LINES)
