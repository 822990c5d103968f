import ntpath
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import promm_cli
from promm_cli import PrommError
from promm_cli.datasets.directory_names import build_directory_names
from promm_cli.datasets.sources import read_data
from promm_cli.inference.predictor import Prediction
from promm_cli.inference.sorting import ImageSorter

UNSAFE_NAMES = ["a/b", "a%2Fb", "..", ".hidden", "CON", "nul.txt", "x:y?", "A", "a", "end.", "lost+found", "é" * 200]


def read_tree(directory):
    return {
        str(path.relative_to(directory)): path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()
    }


@pytest.fixture
def inbox(target):
    for directory, name in (("monday", "sky/sky00"), ("tuesday", "sky/sky01"), ("wednesday", "leaf/leaf00")):
        Path("inbox", directory).mkdir(parents=True)
        shutil.copy(target / f"{name}.png", f"inbox/{directory}/frame.png")
    return Path("inbox")


@pytest.mark.parametrize("flags", [[], ["--link"]])
def test_sort_into_keeps_equal_names_apart_and_is_valid_as_labels(flags, cli, onnx_file, run, inbox):
    Image.new("RGB", (40, 40)).save("inbox/black.png")
    Path("sorted/sky").mkdir(parents=True)
    Path("sorted/sky/frame.png").symlink_to("missing.png")
    originals = read_tree(inbox)
    result = cli("predict", inbox, "--model", onnx_file, "--sort-into", "sorted", *flags)
    assert result.status == 0 and result.out.split()[2:] == [
        "sorted/_review",
        "1",
        "sorted/leaf",
        "1",
        "sorted/sky",
        "2",
    ]
    assert read_tree(inbox) == originals and sorted(read_tree("sorted").values()) == sorted(originals.values())
    assert Path("sorted/leaf/frame.png").is_symlink() == bool(flags)
    Path("sorted/sky/frame.png").unlink()
    assert [sample.label for sample in read_data("sorted", known=run.classes)] == [None, "leaf", "sky", "sky"]


def test_sorting_again_inside_the_input_keeps_corrections(onnx_file, inbox):
    promm_cli.predict(inbox, model=onnx_file, sort_into="inbox/sorted")
    Path("inbox/sorted/sky/frame-2.png").rename("inbox/sorted/leaf/corrected.png")
    expected = read_tree(inbox)
    assert promm_cli.predict(inbox, model=onnx_file, sort_into="inbox/sorted").count == 3
    assert read_tree(inbox) == expected


def test_low_confidence_images_are_reviewed_and_unreadable_ones_named(cli, onnx_file, inbox):
    Path("inbox/broken.jpg").write_text("no")
    result = cli("predict", inbox, "--model", onnx_file, "--sort-into", "sorted", "--min-confidence", 1)
    assert result.status == 1 and "broken.jpg" in result.err
    assert sorted(read_tree("sorted")) == ["_review/frame-2.png", "_review/frame-3.png", "_review/frame.png"]


def test_sort_into_refuses_an_input_directory(onnx_file, inbox):
    with pytest.raises(PrommError, match="also an input"):
        promm_cli.predict(inbox, model=onnx_file, sort_into=inbox)


def test_unsafe_class_names_are_read_back(target):
    sorter = ImageSorter(Path("sorted"), UNSAFE_NAMES, 0.5, use_links=False)
    expected = dict(zip(sorted(target.glob("sky/*")), UNSAFE_NAMES, strict=False))
    for path, name in expected.items():
        sorter.add_image(Prediction(str(path), name, 0.9))
    actual = {sample.path.name: sample.label for sample in read_data("sorted", known=UNSAFE_NAMES)}
    assert actual == {path.name: name for path, name in expected.items()}
    assert [path.name for path in Path().iterdir()] == ["sorted"]


@settings(derandomize=True, deadline=None, database=None)
@given(st.sets(st.text(min_size=1) | st.sampled_from(UNSAFE_NAMES), min_size=1))
def test_directory_names_are_distinct_and_portable(classes):
    names = build_directory_names(classes).values()
    assert len({name.casefold() for name in names}) == len(classes)
    for name in names:
        assert not ntpath.isreserved(name) and Path(name).name == name and name[0] != "." and len(name.encode()) < 256
