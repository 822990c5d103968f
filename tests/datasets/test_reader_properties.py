"""Seeded property tests and bounded fuzzing. PROMM_FUZZ_ITERATIONS sets the mutations for each format."""

import contextlib
import csv
import io
import json
import os
import random
import shutil
from pathlib import Path

import imagecodecs
import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
import tifffile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.files import read_labels_by_name, touch_files

from promm_cli import PrommError
from promm_cli.datasets.cells import escape_path_cell, escape_text_cell
from promm_cli.datasets.classes import normalize_class_name
from promm_cli.datasets.images import open_rgb
from promm_cli.datasets.label_editing import edit_label_file
from promm_cli.datasets.sources import read_data
from promm_cli.utils.errors import ImageError

FUZZ_ITERATIONS = int(os.environ.get("PROMM_FUZZ_ITERATIONS", "60"))
STEMS = ["a", "b c", "d,e", "f;g", "é'h", "猫", "=1+1", "x.y", "007", "label"]
LABELS = st.text("abNA01.é猫к =-+,;|\"'/", min_size=1, max_size=6).map(str.strip).filter(bool)


def write_csv(rows, header=("path", "label"), delimiter=",", encoding="utf-8", newline="\n"):
    with Path("labels.csv").open("w", encoding=encoding, newline="") as file:
        cells = ([escape_path_cell(path), *map(escape_text_cell, labels)] for path, *labels in rows)
        csv.writer(file, delimiter=delimiter, lineterminator=newline).writerows([header, *cells])
    return "labels.csv"


def write_ids(rows):
    return write_csv([(Path(path).stem, label) for path, label in rows], ("image_id", "class"))


def write_one_hot(rows):
    classes = [*dict.fromkeys(label for _, label in rows if label), "other class", "last class"]
    one_hot_rows = [(path, *(str(int(label == name)) for name in classes)) for path, label in rows]
    return write_csv(one_hot_rows, ("image", *map(escape_text_cell, classes)))


def write_json_lines(rows):
    records = (json.dumps({"file_name": path, "label": label or None}, ensure_ascii=False) for path, label in rows)
    Path("labels.jsonl").write_text("\n".join(records), encoding="utf-8")
    return "labels.jsonl"


def write_label_studio(rows):
    tasks = [
        {"data": {"image": path}, "annotations": [{"result": [{"value": {"choices": [label]}}]}] if label else []}
        for path, label in rows
    ]
    Path("labels.json").write_text(json.dumps(tasks))
    return "labels.json"


def write_list(rows):
    Path("labels.txt").write_text("".join(f"{path} {label}\n" for path, label in rows), encoding="utf-8")
    return "labels.txt"


def write_workbook(rows):
    workbook = openpyxl.Workbook()
    for row in [("path", "label"), *rows]:
        workbook.active.append([escape_path_cell(row[0]), escape_text_cell(row[1])])
    workbook.save("labels.xlsx")
    return "labels.xlsx"


def write_parquet(rows):
    table = pyarrow.Table.from_pylist([{"path": path, "label": label} for path, label in rows])
    pyarrow.parquet.write_table(table, "labels.parquet")
    return "labels.parquet"


def write_with_editor(rows):
    Path("edited.csv").unlink(missing_ok=True)
    for path, label in rows:
        edit_label_file(Path("edited.csv"), {Path(path): {"label": label}})
    return "edited.csv"


def write_zip(rows):
    return shutil.make_archive("set", "zip", base_dir="images")


def write_tar(rows):
    return shutil.make_archive("set", "tar", base_dir="images")


WRITERS = [write_csv, write_ids, write_one_hot, write_json_lines, write_label_studio, write_workbook, write_parquet]


def mutate(content, generator):
    mutated = bytearray(content)
    for _ in range(generator.randint(1, 4)):
        start = generator.randrange(len(mutated) + 1)
        tokens = [b"", b'"', b"\n", b",", b"\0", b"../", b"[", b"null", b"\xff\xff", generator.randbytes(1), b"9" * 300]
        token = generator.choice(tokens)
        mutated[start : start + generator.choice([len(token), len(token), 0, 9])] = token
    return bytes(mutated)


@pytest.fixture(autouse=True)
def images():
    touch_files(*(f"images/{stem}.png" for stem in STEMS))


@settings(max_examples=30, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    classes=st.lists(LABELS, min_size=1, max_size=3, unique_by=normalize_class_name),
    delimiter=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    newline=st.sampled_from(["\n", "\r\n"]),
    data=st.data(),
)
def test_table_reads_back_from_every_format(classes, delimiter, encoding, newline, data):
    labels = data.draw(st.dictionaries(st.sampled_from(STEMS), st.sampled_from(["", *classes]), min_size=1))
    rows = [(f"images/{stem}.png", label) for stem, label in labels.items()]
    expected = {f"{stem}.png": label or None for stem, label in labels.items()}
    file = write_csv(rows, delimiter=delimiter, encoding=encoding, newline=newline)
    assert read_labels_by_name(file, known=classes) == expected
    # In a list, a number is a class index, and punctuation after the path is a delimiter.
    is_listable = all(name[0].isalpha() for name in classes)
    for write in [*WRITERS, write_with_editor, *([write_list] if is_listable else [])]:
        assert read_labels_by_name(write(rows), known=classes) == expected, write.__name__


@pytest.mark.parametrize("write", [*WRITERS, write_list, write_zip, write_tar])
def test_mutated_file_gives_samples_or_user_error(write, tmp_path, monkeypatch):
    monkeypatch.setenv("PROMM_CACHE", str(tmp_path / "cache"))
    file = Path(write([("images/a.png", "cat"), ("images/b c.png", "dog"), ("images/007.png", "")]))
    content, generator, paths_before = file.read_bytes(), random.Random(0), set(tmp_path.rglob("*"))
    for _ in range(FUZZ_ITERATIONS):
        file.write_bytes(mutate(content, generator))
        with contextlib.suppress(PrommError):
            assert all(sample.path.is_file() for sample in read_data(file))
        with contextlib.suppress(PrommError):
            edit_label_file(file, {Path("images/a.png"): {"label": "fox"}})
    new_paths = set(tmp_path.rglob("*")) - paths_before
    assert all(path.is_relative_to(tmp_path / "cache") or path.suffix == ".lock" for path in new_paths)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", ["png", "tiff", "ppm"])
def test_mutated_deep_image_gives_pixels_or_image_error(format):
    pixels = np.arange(48, dtype=np.uint16).reshape(4, 4, 3) * 80
    tifffile.imwrite(tiff := io.BytesIO(), pixels, photometric="rgb")
    ppm = b"P6 4 4 65535\n" + pixels.tobytes()
    content = {"png": imagecodecs.png_encode(pixels), "tiff": tiff.getvalue(), "ppm": ppm}[format]
    generator = random.Random(0)
    for _ in range(FUZZ_ITERATIONS):
        with contextlib.suppress(ImageError):
            assert open_rgb(mutate(content, generator), 4).mode == "RGB"
