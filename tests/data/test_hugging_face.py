"""Parquet files in the layouts and with the metadata that the `datasets` library writes."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import make_noise_images, save_class_directories

from promptcl_lib import PromptCLError, load_stream
from promptcl_lib.data.pixels import encode_png

NAMES = ["zebra", "ant", "maple tree", "bee"]  # not sorted, as in many datasets
TRAIN = make_noise_images(NAMES, 5, 0)
TEST = make_noise_images(NAMES, 2, 1)


def write_shard(path, images, image="image", label="label", names=NAMES, labels=None, extra_labels=()):
    columns = {
        image: [{"bytes": encode_png(pixels), "path": None} for pixels in images.images],
        label: labels or [names.index(name) for name in images.labels],
    }
    features = {image: {"_type": "Image"}}
    features[label] = {"names": names, "_type": "ClassLabel"} if names else {"_type": "Value"}
    for column in extra_labels:
        columns[column] = [int(name in ("ant", "bee")) for name in images.labels]
        features[column] = {"names": ["other", "insect"], "_type": "ClassLabel"}
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(
        pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})}), path
    )


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference")
    save_class_directories(directory / "train", TRAIN)
    save_class_directories(directory / "test", TEST)
    return directory


@pytest.mark.parametrize(("image", "label"), [("image", "labels"), ("img", "fine_label"), ("jpg", "species")])
@pytest.mark.parametrize(
    ("train_name", "test_name"),
    [
        ("data/train-0000{}-of-00002-8f3a1c", "data/validation-00000-of-00001-77be01"),
        ("plain_text/train-0000{}-of-00002", "plain_text/test-00000-of-00001"),
        ("default/train/000{}", "default/test/0000"),
    ],
)
def test_download_equals_class_directories(reference, tmp_path, image, label, train_name, test_name):
    root = tmp_path / "animals"
    write_shard(root / f"{train_name.format(0)}.parquet", TRAIN[:7], image, label)
    write_shard(root / f"{train_name.format(1)}.parquet", TRAIN[7:], image, label, NAMES[::-1])
    write_shard(root / f"{test_name}.parquet", TEST, image, label)
    (root / "README.md").write_text("---\n---\n")
    (root / ".cache").mkdir()
    stream = load_stream(root)
    assert stream.data_hash == load_stream(reference).data_hash
    assert ([task.name for task in stream], stream.notes) == (["animals 1", "animals 2"], [])


@pytest.mark.parametrize("eval_split", ["test", "val"])
def test_unlabelled_test_split_is_replaced(reference, tmp_path, eval_split):
    write_shard(tmp_path / "train.parquet", TRAIN)
    write_shard(tmp_path / "test.parquet", TEST, labels=[-1] * len(TEST))
    stream = load_stream(tmp_path, eval_split=eval_split)
    assert stream.data_hash == load_stream(reference / "train", eval_split=eval_split).data_hash
    assert "unlabelled" in stream.notes[0]
    write_shard(tmp_path / "validation.parquet", TEST)
    expected = load_stream(reference, eval_split=eval_split)
    assert load_stream(tmp_path, eval_split=eval_split).data_hash == expected.data_hash


def test_unlabelled_rows_are_skipped_and_leaks_are_reported(tmp_path):
    write_shard(tmp_path / "data/train.parquet", TRAIN)
    write_shard(tmp_path / "data/test.parquet", TRAIN[:3], labels=[0, -1, None])
    stream = load_stream(tmp_path, tasks=1)
    assert stream[0].test.labels == ["zebra"]
    assert "as unlabelled: 2 test images" in stream.notes[0]
    assert f"{tmp_path.name} that (nearly) duplicate its training images: 1 of 1" in stream.notes[1]


@pytest.mark.parametrize(("labels", "expected"), [(["b", "a"], ["a", "b"]), ([7, 3], ["3", "7"])])
def test_labels_without_names_are_their_own_names(tmp_path, labels, expected):
    write_shard(tmp_path / "train.parquet", TRAIN, names=None, labels=labels * 10)
    assert load_stream(tmp_path)[0].train.classes == expected


def test_label_column_selects_among_several(tmp_path):
    write_shard(tmp_path / "train.parquet", TRAIN, "img", "fine_label", extra_labels=["coarse_label"])
    stream = load_stream(tmp_path, tasks=1)
    assert stream[0].train.classes == sorted(NAMES)
    assert stream.notes[0].endswith("selects another: coarse_label.")
    assert load_stream(tmp_path, label_column="coarse_label")[0].train.classes == ["insect", "other"]
    with pytest.raises(PromptCLError, match="Did you mean 'coarse_label'"):
        load_stream(tmp_path, label_column="coarse")


def test_class_file_overrides_the_metadata_of_the_default_column(tmp_path):
    write_shard(tmp_path / "train.parquet", TRAIN, extra_labels=["coarse"])
    write_shard(tmp_path / "test.parquet", TEST, extra_labels=["coarse"])
    (tmp_path / "classes.txt").write_text("w\nx\ny\nz\n")
    assert load_stream(tmp_path, tasks=1)[0].train.classes == list("wxyz")
    assert load_stream(tmp_path, label_column="coarse")[0].train.classes == ["insect", "other"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("train-00001-of-00003", {}, "matches 1 shards, but their names state 3"),
        ("train", {"label": "genus", "extra_labels": ["family"]}, "label_column to one of: genus, family"),
        ("train", {"labels": [0, 4] * 10}, "Row 1 .* has label 4; its metadata names 4"),
        ("train", {"labels": [[0, 1]] * 20}, "expected one integer or string"),
        ("train", {"names": [*NAMES, "ant"]}, "'ant' more than once"),
    ],
)
def test_invalid_download_is_rejected_with_the_reason(tmp_path, name, options, message):
    write_shard(tmp_path / f"{name}.parquet", TRAIN, **options)
    with pytest.raises(PromptCLError, match=message):
        load_stream(tmp_path)


def test_file_without_images_is_rejected_with_the_reason(tmp_path):
    path = tmp_path / "train.parquet"
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    with pytest.raises(PromptCLError, match="git lfs pull"):
        load_stream(tmp_path)
    pq.write_table(pa.table({"text": ["a"], "label": [0]}), path)
    with pytest.raises(PromptCLError, match="Its columns are: text, label"):
        load_stream(tmp_path)
    with pytest.raises(PromptCLError, match="name their directory"):
        load_stream(path)
