import logging
from pathlib import Path

import pytest
from support.files import read_labels_by_name, touch_files

from promm_cli import PrommError
from promm_cli.datasets.classes import Classes
from promm_cli.datasets.listing import list_files
from promm_cli.datasets.sources import read_data
from promm_cli.datasets.split_selection import select_evaluation_split


def touch_set(*names):
    touch_files(*(f"set/{name}" for name in names))


def test_wrappers_system_files_loose_images_and_link_cycles():
    touch_set(*(f"images/{name}" for name in ("12/deep/a.JPG", "dog, big/b.png", "c.webp", "unlabeled/d.png")))
    touch_set(".git/x.png", "__MACOSX/x.png", "images/12/._a.JPG", "Thumbs.db", "notes.txt")
    Path("set/images/12/cycle").symlink_to(Path("set").absolute())
    touch_files("elsewhere/e.png")
    Path("set/images/linked").symlink_to(Path("elsewhere").absolute())
    expected = {"a.JPG": "12", "b.png": "dog, big", "c.webp": None, "d.png": None, "e.png": "linked"}
    assert read_labels_by_name("set") == expected


def test_single_directory_is_a_class_only_if_known():
    touch_files("data/set/dog/a.png")
    assert read_labels_by_name("set") == {"a.png": None}
    assert read_labels_by_name("set", known={"dog"}) == {"a.png": "dog"}


@pytest.mark.parametrize(
    ("name", "source_label"), [("no_label", None), ("_unlabeled", None), ("_review", None), ("NA", "NA")]
)
def test_marker_directory(name, source_label):
    touch_set("cat/a.png", f"{name}/b.png")
    assert read_labels_by_name("set")["b.png"] is None
    assert read_labels_by_name("set", is_source=True)["b.png"] == source_label
    assert read_labels_by_name("set", known=[name])["b.png"] == name


def test_training_excludes_labeled_test_split_and_evaluation_selects_it(caplog):
    caplog.set_level(logging.INFO)
    touch_set(
        "v1/Train/cat/a.png", "v1/Train/dog/b.png", "v1/valid/dog/c.png", "v1/TEST/cat/d.png", "v1/TEST/fox/e.png"
    )
    listing = list_files(["set"], "set", None, None, None)
    assert listing.classes == ["cat", "dog"]
    for samples in (listing.source, listing.target):
        assert {sample.path.stem: sample.label for sample in samples} == {"a": "cat", "b": "dog", "c": "dog"}
    assert "train (2 images), val (1 images). The test split is held out" in caplog.text
    assert [sample.path.stem for sample in select_evaluation_split(read_data("set"), "set")] == ["d", "e"]


def test_split_column_is_respected():
    touch_set("a.png", "b.png", "c.png")
    Path("set/all.csv").write_text("path,label,split\na.png,cat,train\nb.png,dog,train\nc.png,dog,test\n")
    assert [sample.path.stem for sample in list_files(["set/all.csv"], "set", 0, None, None).source] == ["a", "b"]


@pytest.mark.parametrize(
    "expected",
    [
        {"train/cat/a.png": "cat", "train/dog/b.png": "dog", "test/c.png": None},
        {"train/cat/a.png": "cat", "train/dog/b.png": "dog", "unlabeled/c.png": None},
        {"train/cat/a.png": "cat", "train/dog/b.png": "dog", "pred/c.png": None},
        {"train/a.png": None, "test/b.png": None},
        {"train/a.png": "train", "car/b.png": "car"},
        {"train/day/a.png": "train", "train/night/b.png": "train", "car/day/c.png": "car"},
        {"valid/a.png": "valid", "invalid/b.png": "invalid"},
    ],
)
def test_split_names_are_distinguished_from_class_names(expected):
    touch_set(*expected)
    assert {sample.path.relative_to("set").as_posix(): sample.label for sample in read_data("set")} == expected


def test_sibling_directories_that_differ_in_case_are_separate_classes():
    touch_set("A/1.png", "a/2.png", "Bb/3.png")
    if Path("set/A/2.png").exists():
        pytest.skip("The file system ignores case.")
    classes = Classes(list_files(["set"], "set", None, None, None).classes)
    assert [classes.index(name) for name in ("A", "BB", "a")] == [0, 1, 2]
    with pytest.raises(PrommError, match="'A' and 'a' both match"):
        list_files([], "set", None, None, None, known=["A", "Bb"])


@pytest.mark.parametrize("typed", ["desk lamp", "Desk  Lamp", "desk\u00a0lamp"])
def test_typed_space_matches_underscore(typed):
    classes = Classes(["desk", "desk_lamp", "_desk"])
    assert (classes.index(typed), classes.index("_desk")) == (1, 2)


@pytest.mark.parametrize(
    ("directories", "file", "labels", "expected"),
    [
        (("", "", ""), "metadata.csv", ("cat", "dog"), ["cat", "dog", None]),
        (("", "", ""), "round1.csv", ("cat", "dog"), ["cat", "dog", None]),
        (("day1/", "day1/", "day2/"), "metadata.csv", ("cat", "dog"), ["cat", "dog", None]),
        (("cat/", "dog/", "dog/"), "labels.csv", ("CAT", "dog"), ["cat", "dog", "dog"]),
        (("cat/", "dog/", "dog/"), "labels.csv", ("0", "1"), ["cat", "dog", "dog"]),
        (("cat/", "dog/", "dog/"), "quality.csv", ("good", "bad"), ["cat", "dog", "dog"]),
        (("", "", ""), "sample_submission.csv", ("cat", "cat"), [None, None, None]),
    ],
)
def test_label_file_among_images_is_used_or_reported(directories, file, labels, expected, caplog):
    caplog.set_level(logging.INFO)
    paths = [f"{directory}{index}.png" for index, directory in enumerate(directories)]
    touch_set(*paths)
    Path("set", file).write_text("file_name,label\n" + "".join(map("{},{}\n".format, paths, labels, strict=False)))
    assert list(read_labels_by_name("set").values()) == expected
    assert file in caplog.text


def test_predictions_among_images_are_not_labels(caplog):
    touch_set("a.png")
    Path("set/labels.csv").write_text("path,label,confidence,error\na.png,cat,0.9,\n")
    assert read_labels_by_name("set") == {"a.png": None} and "promm predict" in caplog.text


def test_invalid_metadata_file_is_an_error_only_if_labels_are_required(caplog):
    touch_set("a.png")
    Path("set/metadata.jsonl").write_text('{"file_name": "b.png", "label": "cat"}')
    with pytest.raises(PrommError, match=r"no image 'b\.png'"):
        read_data("set")
    assert read_labels_by_name("set", requires_labels=False) == {"a.png": None} and "is not used" in caplog.text


def test_kaggle_download_is_a_source():
    touch_set("train_images/1.jpg", "train_images/2.jpg", "test_images/1.jpg")
    Path("set/train.csv").write_text("image_id,label\n1,cat\n2,dog\n")
    Path("set/test.csv").write_text("image_id\n1\n")
    Path("set/sample_submission.csv").write_text("image_id,label\n1,cat\n")
    source = list_files(["set"], "set/test_images", None, None, None).source
    assert {str(s.path): s.label for s in source} == {"set/train_images/1.jpg": "cat", "set/train_images/2.jpg": "dog"}
