import io
import shutil
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from conftest import make_noise_images
from hypothesis import given
from hypothesis import strategies as st

from promptcl_lib import ImageSet, PromptCLError, load_stream
from promptcl_lib.data.augment import sample_random_views
from promptcl_lib.data.pixels import open_image
from promptcl_lib.data.prepared import write_prepared
from promptcl_lib.data.sampling import sample, split_holdout


def collect_digests(*image_sets):
    return {example.digest for images in image_sets for example in images}


def encode_image(image, image_format, **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


@pytest.fixture
def dataset_directory(data_dir, tmp_path):
    return shutil.copytree(data_dir / "dtd", tmp_path / "dtd")


@pytest.mark.parametrize("split", ["test", "val"])
@pytest.mark.parametrize("name", ["builtin", "cifar100", "domains", "recurring", "overlap"])
def test_streams_follow_the_seed_and_never_test_on_training_images(data_dir, name, split):
    first, again, other = (load_stream(name, data_dir=data_dir, seed=s, eval_split=split) for s in (0, 0, 1))
    assert first.data_hash == again.data_hash
    assert [task.test.classes for task in first] != [task.test.classes for task in other]
    assert not collect_digests(*(task.train for task in first)) & collect_digests(
        *(task.test for task in first)
    )


def test_validation_images_come_from_the_training_files(dataset_directory):
    (whole,) = load_stream(dataset_directory, tasks=1)
    (dataset_directory / "test.parquet").write_text("never opened")
    (task,) = load_stream(dataset_directory, tasks=1, eval_split="val")
    assert collect_digests(task.train, task.test) == collect_digests(whole.train)
    assert Counter(task.test.labels) == dict.fromkeys(whole.train.classes, 2)


def test_single_dataset_is_split_by_class(data_dir):
    stream = load_stream("cifar100", data_dir=data_dir, max_train=35, max_test=12)
    assert [(len(t.train.classes), len(t.train), len(t.test)) for t in stream] == [(10, 35, 12)] * 10
    assert sorted(c for task in stream for c in task.train.classes) == sorted(f"c{n}" for n in range(100))
    larger_first = load_stream("cifar100", data_dir=data_dir, first_task=50, tasks=10)
    assert [len(task.train.classes) for task in larger_first] == [50] + [5] * 10
    assert larger_first.settings.max_train is None
    with pytest.raises(PromptCLError, match="100 classes: too few"):
        load_stream("cifar100", data_dir=data_dir, tasks=101)


def test_directory_of_datasets_gives_one_task_each(data_dir):
    stream = load_stream(data_dir)
    assert len(stream) == 10
    assert all(label.startswith(f"{task.name}/") for task in stream for label in task.train.labels)
    assert {"c0"} == {task.train.classes[0] for task in load_stream(data_dir, shared_labels=True)}


def test_recurrences_share_labels_and_tests_but_no_training_image(data_dir, monkeypatch):
    monkeypatch.setenv("PROMPTCL_DATA", str(data_dir))
    stream = load_stream("recurring", repeats=3)
    assert set(Counter(task.source for task in stream).values()) == {3}
    repetitions = [task for task in stream if task.source == "gtsrb"]
    assert [task.name for task in repetitions] == ["gtsrb #1", "gtsrb #2", "gtsrb #3"]
    assert len({(task.test.key, *task.train.classes) for task in repetitions}) == 1
    assert (
        sum(len(task.train) for task in repetitions)
        == len(collect_digests(*(task.train for task in repetitions)))
        == 40
    )


def test_overlap_mixes_images_within_families(data_dir):
    tasks = {task.name: task for task in load_stream("overlap", data_dir=data_dir, overlap=25)}

    def count_sources(images):
        return Counter(label.split("/")[0] for label in images.labels)

    assert count_sources(tasks["mnist"].train) == {"mnist": 30, "omniglot": 5, "fashion_mnist": 5}
    assert count_sources(tasks["mnist"].test) == {"mnist": 12}
    assert count_sources(tasks["gtsrb"].train) == {"gtsrb": 40}
    views = {e.label.split("/")[0]: e.views for e in tasks["fashion_mnist"].train}
    assert views == {"fashion_mnist": "whole", "mnist": "upright", "omniglot": "upright"}


def test_data_hash_is_independent_of_row_order_and_encoding(dataset_directory):
    before = load_stream(dataset_directory, max_train=7).data_hash
    rows = pq.read_table(dataset_directory / "train.parquet").to_pylist()[::-1]
    for row in rows:
        row["image"]["bytes"] = encode_image(open_image(row["image"]["bytes"]), "BMP")
    (dataset_directory / "train.parquet").unlink()
    for part in (0, 1):
        pq.write_table(pa.Table.from_pylist(rows[part::2]), dataset_directory / f"train-0000{part}.parquet")
    (dataset_directory / "classes.txt").write_bytes(b"\xef\xbb\xbfc0\r\nc1 \r\nc2\r\nc3\r\n\r\n")
    assert load_stream(dataset_directory, max_train=7).data_hash == before


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("classes.txt", "a\nb\n", "classes.txt has 2 lines"),
        ("classes.txt", "a\n\nb\nc\nd", "Line 2"),
        ("classes.txt", "a\nb\na\nd", "'a' 2 times"),
        (
            "classes.txt",
            "flowers\na\nb\nc\nd",
            "5 lines, but the labels are 0 to 3. If 'flowers' is a header",
        ),
        ("classes.txt", None, "classes.txt"),
        ("train.parquet", "junk", "Cannot read .*train.parquet"),
        ("test.parquet", None, "no test images"),
    ],
)
def test_invalid_prepared_dataset_is_rejected_with_the_reason(dataset_directory, file, text, message):
    if text:
        (dataset_directory / file).write_text(text)
    else:
        (dataset_directory / file).unlink()
    with pytest.raises(PromptCLError, match=message):
        load_stream(dataset_directory)


@pytest.mark.parametrize(
    "header", ["class_name", "Label", "Class Names:", '"name"', "0", "# classes", "", "DTD\n\nclass"]
)
def test_header_of_the_class_list_does_not_shift_labels(dataset_directory, header):
    expected = load_stream(dataset_directory).data_hash
    (dataset_directory / "classes.txt").write_text(f"{header}\nc0\nc1\nc2\nc3\n")
    assert load_stream(dataset_directory).data_hash == expected


def test_first_class_may_look_like_a_header(dataset_directory):
    (dataset_directory / "classes.txt").write_text("label\nb\nc\nd\n")
    assert load_stream(dataset_directory, tasks=1)[0].train.classes == ["b", "c", "d", "label"]
    (dataset_directory / "classes.txt").write_text("0\n1\n2\n3\n4\n5\n")
    stream = load_stream(dataset_directory, tasks=1)
    assert stream[0].train.classes == ["0", "1", "2", "3"]
    assert "The last 2 classes" in stream.notes[0]


def test_parquet_files_are_assigned_to_splits_by_name(dataset_directory):
    expected = load_stream(dataset_directory).data_hash
    table = pq.read_table(dataset_directory / "train.parquet")
    (dataset_directory / "train.parquet").rename(dataset_directory / "unlabelled.parquet")
    pq.write_table(table[:15], dataset_directory / "train_1.parquet")
    pq.write_table(table[15:], dataset_directory / "train_2.parquet")
    (dataset_directory / "test.parquet").rename(
        dataset_directory / "validation-00000-of-00001-8f3a1c.parquet"
    )
    stream = load_stream(dataset_directory)
    assert stream.data_hash == expected
    assert stream.notes[0].endswith("split:\n  unlabelled.parquet")


def test_only_named_streams_are_capped_by_default(tmp_path):
    train = make_noise_images("a", 1100, 0) + make_noise_images("bc", 2, 1)
    write_prepared(tmp_path / "cifar100", train, make_noise_images("abc", 150, 2))
    (named,) = load_stream("cifar100", data_dir=tmp_path)
    assert (len(named.train), len(named.test)) == (1000, 400)
    stream = load_stream(tmp_path / "cifar100")
    assert (len(stream[0].train), len(stream[0].test), stream.settings.max_train) == (1104, 450, None)
    (capped,) = load_stream(tmp_path / "cifar100", max_train=2, max_test=1)
    assert sorted(capped.train.labels) == sorted(capped.test.labels) == ["a", "b", "c"]
    assert "leaves 1 classes without" in load_stream("cifar100", data_dir=tmp_path, max_train=2).notes[0]


@pytest.mark.parametrize("arguments", [{"name": None}, {"name": 3}, {"name": [1, 2]}, {"data_dir": 2024}])
def test_argument_of_the_wrong_type_is_rejected(arguments):
    with pytest.raises(PromptCLError, match="must be a"):
        load_stream(**arguments)


def test_a_test_class_needs_training_images(tmp_path):
    write_prepared(tmp_path, make_noise_images("ab", 2, 0), make_noise_images("abc", 2, 1))
    with pytest.raises(PromptCLError, match="no training images: c"):
        load_stream(tmp_path)
    with pytest.raises(PromptCLError, match="already contains"):
        write_prepared(tmp_path, make_noise_images("ab", 2, 0), make_noise_images("ab", 2, 1))


def test_missing_data_names_the_datasets_and_the_remedy(tmp_path):
    with pytest.raises(PromptCLError, match=r"(?s)lacks: cifar100.*--data-dir"):
        load_stream("cifar100", data_dir=tmp_path)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5), st.integers(5, 30), st.integers(0, 99))
def test_subsets_and_splits_keep_every_class_in_any_row_order(sizes, count, seed):
    images = sum((make_noise_images([str(c)], size, c) for c, size in enumerate(sizes)), ImageSet([]))
    subset = sample(images, count, seed)
    assert (len(subset), subset.classes) == (min(count, len(images)), images.classes)
    assert sample(images[::-1], count, seed).key == subset.key
    train, holdout = split_holdout(images + images[:3], 0.3, seed)  # with duplicates
    assert train.classes == images.classes
    assert not collect_digests(train) & collect_digests(holdout)
    assert len(train) + len(holdout) == len(images) + len(images[:3])


class TestAugmentation:
    ramps = torch.stack(torch.meshgrid([torch.arange(32.0)] * 2, indexing="xy"))[[0, 1, 1]].expand(
        200, -1, -1, -1
    )

    def measure_extents(self, views):
        """Return each view's width and height, as fractions of the image's. A flip negates the width."""
        torch.manual_seed(0)
        output = sample_random_views(self.ramps, [views] * 200, 32, crop_area=0.08)
        return (output[:, 0, 0, -2] - output[:, 0, 0, 1]) / 29, (
            output[:, 1, -2, 0] - output[:, 1, 1, 0]
        ) / 29

    def test_counting_scenes_and_unknown_datasets_are_not_augmented(self, tmp_path):
        torch.testing.assert_close(sample_random_views(self.ramps, ["fixed"] * 200, 32, 0.08), self.ramps)
        write_prepared(tmp_path, make_noise_images("ab", 2, 0), make_noise_images("ab", 2, 1))
        assert {e.views for e in load_stream(tmp_path)[0].train} == {"fixed"}
        assert {e.views for e in load_stream(tmp_path, views="photo")[0].train} == {"photo"}

    def test_digits_signs_and_orientations_are_never_flipped_or_stretched(self, data_dir):
        width, height = self.measure_extents("upright")
        torch.testing.assert_close(width, height)
        assert 0.8**0.5 - 1e-4 <= width.min() < 0.95
        views = {t.source: t.train.examples[0].views for t in [*load_stream(data_dir), *load_stream()]}
        assert {views[name] for name in ("mnist", "gtsrb", "omniglot", "digits", "letters", "stripes")} == {
            "upright"
        }
        assert views["counting"] == "fixed"

    def test_photographs_are_cropped_and_flipped(self):
        width, height = self.measure_extents("photo")
        assert 0.35 < (width < 0).float().mean() < 0.65
        assert 0.079 < (width.abs() * height).min() < 0.15
        assert height.min() > 0
