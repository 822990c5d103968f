import json
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from support.files import read_labels_by_name, touch_files

from promm_cli import PrommError
from promm_cli.datasets.columns import use_columns
from promm_cli.datasets.sources import expand_inputs, read_data

CLEAN = "path,label\nimg/a b.png,NA\nimg/café.png,007\nimg/c.png,\n"
EXPECTED = {"a.png": "cat", "b.png": "dog"}


@pytest.fixture(autouse=True)
def images():
    touch_files("set/img/a.png", "set/img/b.png")


def read_content(content, name="labels.csv", **options):
    Path("set", name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_labels_by_name(f"set/{name}", **options)


def make_annotation(*choices, name="choice", **fields):
    return {"result": [{"from_name": name, "type": "choices", "value": {"choices": choices}}], **fields}


def read_tasks(annotations_by_url):
    tasks = [{"data": {"image": url}, "annotations": annotations} for url, annotations in annotations_by_url.items()]
    return read_content(json.dumps(tasks), "export.json")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("cp1252"),
        CLEAN.replace(",", ";").replace("\n", "\r\n").replace("/", "\\"),
        "My labels, round 2\n\n" + CLEAN.replace("\n", "\n,\n"),
        CLEAN.replace("path,label", "File Name , Class").replace(",NA", ", NA "),
        CLEAN.replace("é", "e\u0301").replace("img/c.png", "IMG/C.PNG"),
        CLEAN.removeprefix("path,label\n"),
        CLEAN + "img/a b.png,na\n",
    ],
    ids=["cp1252", "semicolons", "title", "synonyms", "retyped", "no header", "repeated"],
)
def test_csv_variants_equal_clean_file(content):
    touch_files("set/img/a b.png", "set/img/café.png", "set/img/c.png")
    assert read_content(content, is_source=True) == {"a b.png": "NA", "café.png": "007", "c.png": None}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "id,label\na,cat\nb,dog\n"),
        ("a.csv", "image_id,label\nimg/a,cat\nimg/B,dog\n"),
        ("a.csv", "id,img,label\n1,a.png,cat\n2,b.png,dog\n"),
        ("a.csv", "filename, cat, dog\na.png, 1, 0\nb.png, 0, 1\n"),
        ("a.csv", "image,cat,dog\na,1.0,0.0\nb,0.0,1.0\n"),
        ("a.csv", "path,label,label_name\na.png,0,cat\nb.png,1,dog\n"),
        ("a.csv", "path,label\na.png,['cat']\nb.png,['dog']\n"),
        ("a.csv", "choice,id,image\ncat,1,/data/upload/3/0123abcd-a.png\ndog,2,/data/local-files/?d=x/img/b.png\n"),
        ("a.txt", "img/a.png cat\n# comment\nimg/b.png\tdog\n"),
        ("a.txt", "path\tlabel\nimg/a.png\tcat\nimg/b.png\tdog\n"),
        ("a.jsonl", '{"file_name": "img/a.png", "label": "cat"}\n\n{"label": ["dog"], "file_name": "b.png"}'),
        ("a.json", '[{"image": "a.png", "choice": "cat"}, {"image": "b.png", "choice": "dog"}]'),
    ],
)
def test_export_formats_equal_clean_file(name, content):
    assert read_content(content, name) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,label\na.png,x\n\nc.png,y\n", r"labels.csv, line 4: there is no image 'c.png'"),
        ("path,label\na.png,x\na.png,y\n", r"two labels.*line 2.*line 3"),
        ("path,label\n,x\n", "line 2: the label 'x' has no path"),
        ("path,label\na.png,x,y\n", "line 2: more cells"),
        ('path,label\na.png,"x\na.png,y\n', "unclosed quote"),
        ("path,label\na.png,x\0\n", "line 2.*control character"),
        ("one,two\na.png,x\n", "'one', 'two'.*--path-column and --label-column"),
        ("image,breed,age\na.png,x,3\n", "no label column.*'image', 'breed', 'age'"),
        ("path,label,Label\na.png,x,y\n", "several columns"),
        ("path,cat,dog\na.png,1,1\n", "line 2: several labels"),
        *((f'path,label\na.png,"{cell}"\n', "line 2.*several labels") for cell in ("x|y", "cat, dog", "cat dog")),
        ("path,label\na.png,\"['cat', 'dog']\"\n", "line 2.*several labels"),
        ('path,label\na.png,"{""choices"":[""cat"",""dog""]}"\n', "line 2.*several labels"),
        ("path,label\na.png,кот\n".encode("cp1251"), "line 2: the encoding is not UTF-8"),
        ("path,label\na.png,kočka\n".encode("cp1250"), "line 2: the encoding is not UTF-8"),
        ("path,label\na.png,猫と犬\n".encode("shift_jis"), "encoding"),
    ],
)
def test_invalid_file_error_names_cause(content, message):
    with pytest.raises(PrommError, match=message):
        read_content(content, known=["cat", "dog"])


def test_known_class_confirms_windows_1252():
    assert read_content("path,label\na.png,crème\n".encode("cp1252"), known=["Crème"]) == {"a.png": "Crème"}


@pytest.mark.parametrize("label", ["dog, big", "hot dog", "cat/dog", "a|b"])
def test_class_name_may_contain_separator(label):
    assert read_content(f'path,label\na.png,"{label}"\n', known=["dog", "cat", "cat/dog", "a|b"]) == {"a.png": label}


@pytest.mark.parametrize("marker", ["NA", "n/a", "?", "skip", "unsure", "None", "no_label", "_review"])
def test_marker_is_unlabeled_unless_it_is_a_class(marker):
    content = f"path,label\na.png,{marker}\n"
    assert read_content(content, known=["cat"]) == {"a.png": None}
    assert read_content(content, known=[marker]) == {"a.png": marker}


@pytest.mark.parametrize(
    ("labels", "known", "expected"),
    [
        (["1.0", "2.0"], [], ["1", "2"]),
        (["1.0", "1.5"], [], ["1.0", "1.5"]),
        (["1", "2.0"], ["1.0", "2"], ["1.0", "2"]),
        (["Cat", "cat"], [], ["Cat", "Cat"]),
        (["A", "a"], [], ["A", "a"]),
        (["none", "dent"], [], ["none", "dent"]),
    ],
)
def test_label_spellings(labels, known, expected):
    assert list(read_content("path,label\na.png,{}\nb.png,{}\n".format(*labels), known=known).values()) == expected


def test_known_classes_select_index_or_name_column():
    content = "path,label,species\na.png,0,cat\nb.png,1,dog\n"
    assert read_content(content, known=["cat", "dog"]) == EXPECTED
    assert read_content(content, known=["0", "1"]) == {"a.png": "0", "b.png": "1"}


def test_id_with_two_files_is_rejected_unless_file_names_split():
    touch_files("set/train/007.jpg", "set/test/007.jpg")
    with pytest.raises(PrommError, match="line 2: '007' matches 2 files"):
        read_content("id,label\n007,cat\n")
    assert read_content("id,label\n7,cat\n", "train.csv") == {"007.jpg": "cat"}
    assert read_data("set/train.csv")[0].path == Path("set/train/007.jpg")


def test_name_is_not_matched_in_another_dataset():
    touch_files("set/train/1.jpg", "set/test/1.jpg")
    Path("set/train.csv").write_text("id,label\n1.jpg,cat\n")
    assert read_data("set/train.csv", bases=[Path("set/test")])[0].path == Path("set/train/1.jpg")
    with pytest.raises(PrommError, match="there is no image"):
        read_content("path,label\na.png,cat\n", bases=[Path("set/test")])


def test_requested_columns_override_detection_and_spare_standard_files():
    content = "photo,label,Kind of animal\na.png,x,cat\nb.png,y,dog\n"
    with use_columns("photo", "kind of animal"):
        assert read_content(content) == read_content("path,label\na.png,cat\nb.png,dog\n") == EXPECTED
    with use_columns("photo", "kind"), pytest.raises(PrommError, match="no column 'kind' for --label-column"):
        read_content(content)


def test_list_takes_class_names_from_directories():
    touch_files("root/real/big dog/1.jpg", "root/real/cat/2.jpg", "root/real/cat/3.jpg")
    actual = read_content("real/big dog/1.jpg 7\nreal/cat/2.jpg 0\n", "list.txt", root="root")
    assert actual == {"1.jpg": "big dog", "2.jpg": "cat"}
    with pytest.raises(PrommError, match="line 2"):
        read_content("real/cat/2.jpg 0\nreal/cat/3.jpg 1\n", "list.txt", root="root")


def test_prediction_input_needs_no_labels_and_keeps_missing_files():
    Path("set/test.csv").write_text("id,age\na,3\nmissing,4\n")
    assert list(expand_inputs(["set/test.csv"])) == [Path("set/img/a.png"), Path("missing")]


def test_label_studio_annotations():
    touch_files("set/img/my photo (1).png", "set/img/d.png")
    assert read_tasks(
        {
            "/data/upload/1/0123abcd-a.png": [make_annotation("dog", was_cancelled=True), make_annotation("cat")],
            "/data/local-files/?d=set%2Fimg/b.png": [make_annotation("dog"), make_annotation("dog")],
            "/data/upload/1/0123abcd-my_photo_1.png": [make_annotation("x"), make_annotation("y", ground_truth=True)],
            "d.png": [make_annotation("dog", was_cancelled=True)],
        }
    ) == EXPECTED | {"my photo (1).png": "y", "d.png": None}
    with pytest.raises(PrommError, match=r"two labels.*task 1"):
        read_tasks({"a.png": [make_annotation("cat"), make_annotation("dog")]})


def test_label_studio_with_two_controls_needs_label_column():
    annotations = {"a.png": [make_annotation("cat", name="species"), make_annotation("blurred", name="quality")]}
    with pytest.raises(PrommError, match=r"quality, species.*--label-column"):
        read_tasks(annotations)
    with use_columns(None, "species"):
        assert read_tasks(annotations) == {"a.png": "cat"}


def test_workbook_needs_exactly_one_sheet_of_images():
    workbook = openpyxl.Workbook()
    workbook.active.append(["Instructions"])
    sheet = workbook.create_sheet("Labels")
    for row in (["file", "class"], ["a.png", 1], ["b.png", "dog"]):
        sheet.append(row)
    workbook.save("set/labels.xlsx")
    assert read_labels_by_name("set/labels.xlsx") == {"a.png": "1", "b.png": "dog"}
    workbook.copy_worksheet(sheet)
    workbook.save("set/labels.xlsx")
    with pytest.raises(PrommError, match="several sheets"):
        read_data("set/labels.xlsx")


def test_merged_label_cell_applies_to_each_row():
    workbook = openpyxl.Workbook()
    for row in (["file", "class"], ["a.png", "cat"], ["b.png"]):
        workbook.active.append(row)
    workbook.active.merge_cells("B2:B3")
    workbook.save("set/labels.xlsx")
    assert read_labels_by_name("set/labels.xlsx") == {"a.png": "cat", "b.png": "cat"}


def test_one_hot_class_may_have_standard_column_name():
    assert read_content(",file,ok,error\n0,a.png,1,0\n1,b.png,0,1\n") == {"a.png": "ok", "b.png": "error"}


def test_hugging_face_parquet_has_images_class_names_and_splits():
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": ["cat", "dog"]}}
    Path("download/data").mkdir(parents=True)
    for split, labels in (("train", [1, 0]), ("test", [-1])):
        images = [{"bytes": f"{split}{label}".encode(), "path": "../../x.png"} for label in labels]
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        table = pyarrow.table({"image": images, "label": labels}, metadata=metadata)
        pyarrow.parquet.write_table(table, f"download/data/{split}-00000-of-00001.parquet")
    pyarrow.parquet.write_table(pyarrow.table({"score": [1]}), "download/unrelated.parquet")
    samples = read_data("download")
    assert [(sample.path.read_bytes(), sample.label, sample.split) for sample in samples] == [
        (b"test-1", None, "test"),
        (b"train1", "dog", "train"),
        (b"train0", "cat", "train"),
    ]
    assert list(expand_inputs(["download"])) == [sample.path for sample in samples]
