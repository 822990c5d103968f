import io
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
from support.files import read_labels_by_name, touch_files

from promm_cli import PrommError
from promm_cli.datasets import archives
from promm_cli.datasets.classes import Classes
from promm_cli.datasets.listing import read_labels
from promm_cli.datasets.sources import expand_inputs, read_data


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PROMM_CACHE", str(tmp_path / "cache"))


def write_archive(name, entries):
    if name.endswith(".zip"):
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
            for entry, content in entries.items():
                archive.writestr(entry, content)
    else:
        with tarfile.open(name, "w:gz" if name.endswith("gz") else "w") as archive:
            for entry, content in entries.items():
                info = tarfile.TarInfo(entry)
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
    return name


def assert_rejected(archive, message):
    with pytest.raises(PrommError, match=message):
        read_data(archive)
    assert not [path for path in archives.get_extraction_directory().iterdir() if path.is_dir()]


@pytest.mark.parametrize("format", ["zip", "tar", "gztar", "bztar", "xztar", "zstdtar"])
def test_archive_reads_like_directory(format):
    touch_files("set/pets/café/a.png", "set/pets/dog/b.png", "set/__MACOSX/c.png")
    archive = shutil.make_archive("download", format, "set")
    assert read_labels_by_name(archive) == read_labels_by_name("set") == {"a.png": "café", "b.png": "dog"}
    assert [path.name for path in expand_inputs([archive])] == ["a.png", "b.png"]


@pytest.mark.parametrize(("name", "encoding"), [("коты", "utf-8"), ("café", "cp437"), ("коты", "cp866")])
def test_zip_names_without_utf8_flag_are_not_garbled(name, encoding):
    placeholder = "Q" * len(name.encode(encoding))
    archive = Path(write_archive("set.zip", {f"{placeholder}/a.png": b"x", "dog/b.png": b"x"}))
    archive.write_bytes(archive.read_bytes().replace(placeholder.encode(), name.encode(encoding)))
    if encoding == "cp866":
        assert_rejected(archive, "encoding")
    else:
        assert read_labels_by_name(archive)["a.png"] == name


def test_label_file_resolves_inside_target_archive():
    write_archive("target.zip", {"images\\a.png": b"x"})
    Path("labels.csv").write_text("id,label\na,cat\n")
    assert read_labels("labels.csv", "target.zip", None, Classes())[0].path == read_data("target.zip")[0].path


def test_changed_archive_is_extracted_again():
    for name in ("a.png", "other.png"):
        assert list(read_labels_by_name(write_archive("set.zip", {name: b"x"}))) == [name]


@pytest.mark.parametrize("archive", ["set.zip", "set.tar"])
@pytest.mark.parametrize("entry", ["../a.png", "a/../../a.png", "..\\a.png", "C:a.png", "{absolute}"])
def test_entry_outside_archive_is_rejected(archive, entry, tmp_path):
    assert_rejected(write_archive(archive, {entry.format(absolute=tmp_path / "a.png"): b"x"}), "outside the archive")
    assert not list(tmp_path.rglob("a.png"))


def test_link_is_not_extracted(tmp_path, caplog):
    (tmp_path / "outside").mkdir()
    link = tarfile.TarInfo("cat")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "outside")
    with tarfile.open("set.tar", "w") as archive:
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("cat/a.png"))
    assert len(read_data("set.tar")) == 1 and not any((tmp_path / "outside").iterdir()) and "links" in caplog.text


@pytest.mark.parametrize("archive", ["set.zip", "set.tar.gz"])
def test_archive_over_limits_is_rejected(archive, monkeypatch):
    monkeypatch.setattr(archives, "MAX_ENTRY_COUNT", 3)
    monkeypatch.setattr(archives, "MIN_BYTE_LIMIT", 1000)
    assert_rejected(write_archive(archive, {f"{index}.png": b"x" for index in range(4)}), "3 entries")
    assert_rejected(write_archive(archive, {"a.png": bytes(10**6)}), "expands to more than")


@pytest.mark.parametrize("archive", ["set.zip", "set.tar", "set.tar.gz"])
def test_truncated_archive_is_rejected(archive):
    content = Path(write_archive(archive, {f"{index}.png": b"x" for index in range(9)})).read_bytes()
    Path(archive).write_bytes(content[: len(content) // 2])
    assert_rejected(archive, "cannot be extracted")
