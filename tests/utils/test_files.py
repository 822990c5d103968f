from pathlib import Path

import pytest

from promm_cli.utils.errors import PrommError
from promm_cli.utils.files import check_not_input, check_output_file, replace_atomically, write_atomically


@pytest.fixture(autouse=True)
def user_files():
    for name in ("labels.csv", "photos/cat/1.jpg", "photos/results.csv", "run/manifest.json", "run/model.onnx"):
        write_atomically(Path(name), "original")
    Path("symlink.csv").symlink_to("labels.csv")
    Path("hardlink.csv").hardlink_to("labels.csv")
    Path("album").symlink_to("photos")


@pytest.mark.parametrize(
    ("output", "input_path", "message"),
    [
        ("labels.csv", "photos/../labels.csv", "is also an input"),
        ("labels.csv", "symlink.csv", "is also an input"),
        ("hardlink.csv", "labels.csv", "is also an input"),
        ("photos", "album", "is also an input"),
        ("photos", "album/cat", "contains the input"),
        ("album/cat/1.jpg", "photos", "is part of the input"),
    ],
)
def test_output_that_replaces_input_is_rejected(output, input_path, message):
    with pytest.raises(PrommError, match=message):
        check_not_input(Path(output), [None, "missing", input_path])


@pytest.mark.parametrize("output", ["photos/results.csv", "run/model.onnx"])
def test_result_file_inside_input_directory_needs_only_overwrite(output):
    check_output_file(Path(output), ["photos", "run"], overwrite=True)
    with pytest.raises(PrommError, match="--overwrite"):
        check_output_file(Path(output), ["photos", "run"], overwrite=False)


@pytest.mark.parametrize("output", ["run/manifest.json", "run/model.safetensors"])
def test_model_file_is_never_replaced(output):
    Path("run/model.safetensors").touch()
    with pytest.raises(PrommError, match="part of a model"):
        check_output_file(Path(output), [], overwrite=True)


def test_directory_is_rejected_as_output_file():
    with pytest.raises(PrommError, match="is a directory"):
        check_output_file(Path("photos"), [], overwrite=True)


def test_failed_write_keeps_original_and_leaves_no_temporary_file():
    before = set(Path().iterdir())
    with pytest.raises(OSError, match="disk full"), replace_atomically(Path("labels.csv")) as temporary_path:
        temporary_path.write_text("partial")
        raise OSError("disk full")
    assert Path("labels.csv").read_text() == "original" and set(Path().iterdir()) == before
