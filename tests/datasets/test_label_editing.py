import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.files import read_labels_by_name, touch_files

from promm_cli import PrommError
from promm_cli.datasets.label_editing import edit_label_file
from promm_cli.datasets.markers import SKIP_LABEL
from promm_cli.datasets.sources import read_data

A, B, C = (Path(f"images/{name}.png") for name in "abc")
FILE = Path("labels.csv")


@pytest.fixture(autouse=True)
def images():
    touch_files(A, B, C)


def test_new_file_round_trips_labels_sampling_and_skip():
    file = Path("out/labels.csv")
    edit_label_file(
        file, {A: {"label": "=cat", "sampling": "random"}, B: {"label": SKIP_LABEL}, C: {"sampling": "active"}}
    )
    assert file.read_text("utf-8-sig").splitlines()[:2] == ["path,label,sampling", "../images/a.png,'=cat,random"]
    assert [(sample.label, sample.sampling, sample.is_skipped) for sample in read_data(file)] == [
        ("=cat", "random", False),
        (None, None, True),
        (None, "active", False),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_other_rows_columns_delimiter_and_encoding_are_kept(encoding):
    before = 'Round 2\r\n\r\nNote;Class;File\r\n"café\r\nx";dog;"A.PNG"\r\n=1+1;dog;b\r\n;;\r\n;cat;missing.png'
    FILE.write_bytes(before.encode(encoding))
    edit_label_file(FILE, {B: {"label": None}, C: {"label": "a;b"}}, [Path("images")])
    assert FILE.read_bytes() == (before.replace("dog;b", ";b") + '\r\n;"a;b";images/c.png\r\n').encode(encoding)


def test_every_row_of_an_image_is_edited_and_header_is_added():
    FILE.write_text("images/a.png,dog\nimages/b.png,dog\n./images/a.png,dog\n")
    edit_label_file(FILE, {A.absolute(): {"label": "cat", "sampling": "random"}})
    assert (
        FILE.read_text()
        == "path,label,sampling\nimages/a.png,cat,random\nimages/b.png,dog,\n./images/a.png,cat,random\n"
    )


def test_concurrent_edits_are_all_kept():
    touch_files(*(images := [Path(f"images/{index}.png") for index in range(16)]))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda image: edit_label_file(FILE, {image: {"label": image.stem}}), images))
    assert read_labels_by_name(FILE) == {image.name: image.stem for image in images}


def test_symbolic_link_and_permissions_are_kept():
    Path("real.csv").write_text("path,label\n")
    Path("real.csv").chmod(0o600)
    FILE.symlink_to("real.csv")
    edit_label_file(FILE, {A: {"label": "cat"}})
    assert FILE.is_symlink() and FILE.stat().st_mode & 0o777 == 0o600 and "cat" in Path("real.csv").read_text()


def test_image_in_archive_is_written_relative_to_archive():
    with zipfile.ZipFile("target.zip", "w") as archive:
        archive.write(A, "day1/a.png")
    image = read_data("target.zip")[0].path
    for label in ("dog", "cat"):
        edit_label_file(FILE, {image: {"label": label}}, [Path("target.zip")])
    assert FILE.read_text("utf-8-sig") == "path,label\nday1/a.png,cat\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"file,cat,dog\nimages/a.png,1,0\n", "one-hot"),
        (b"one,two\n1,2\n", "--path-column"),
        (b'path,label\nimages/a.png,"cat\nimages/b.png,dog\n', "unclosed quote"),
        (b"path,label\nimages/b.png,caf\xe9\n", "cp1252"),
    ],
)
def test_failed_edit_leaves_file_unchanged(content, message):
    FILE.write_bytes(content)
    with pytest.raises(PrommError, match=message):
        edit_label_file(FILE, {A: {"label": "猫"}})
    assert FILE.read_bytes() == content
