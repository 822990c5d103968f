import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.data import write_domain
from support.files import touch_files

from promm_cli import PrommError
from promm_cli.datasets import image_store
from promm_cli.datasets.image_store import ImageStore, compute_sample_digest
from promm_cli.datasets.images import Preprocess
from promm_cli.datasets.listing import list_files, read_task
from promm_cli.datasets.samples import Sample

PREPROCESS = Preprocess(size=16, resize=16)


def load_task(source, target, shots=None, labels=None, new_classes=()):
    files = list_files([source] if source else [], target, shots, labels, None, new_classes=new_classes)
    return read_task(files, ImageStore(PREPROCESS, memory_mb=1), 0, new_classes)


def write_labels(*labels):
    rows = (f"sky/sky{index:02}.png,{label}\n" for index, label in enumerate(labels))
    Path("labels.csv").write_text("path,label\n" + "".join(rows))
    return "labels.csv"


def test_directories_that_are_no_classes_need_zero_shots(source, target):
    for name in ("day1", "day2"):
        shutil.copytree(target / "sky", f"camera/{name}")
    with pytest.raises(PrommError, match="--shots 0"):
        load_task(source, "camera")
    task, hidden = load_task(source, "camera", shots=0)
    assert (len(task.classes.names), task.counts.unlabeled, set(hidden)) == (3, 48, {-1})


def test_missing_class_shifts_no_label_and_small_class_is_reported(source, caplog):
    caplog.set_level(logging.INFO)
    write_domain("target", 5, seed=1, classes=["sky"])
    task, hidden = load_task(source, write_domain("target", 2, seed=2, classes=["leaf"]), shots=3)
    assert sorted(task.target.labels) == [-1, -1, 1, 1, 2, 2, 2]
    assert hidden[hidden >= 0].tolist() == [2, 2]
    assert "leaf (2)" in caplog.text and "No labeled target image of: berry" in caplog.text


def test_copies_of_labeled_images_are_not_scored(source, target):
    shutil.copytree(target, "target")
    shutil.copy(target / "sky/sky00.png", "target/sky/copy.png")
    shutil.copy(target / "sky/sky00.png", "outside.png")
    Path("labels.csv").write_text("path,label\noutside.png, SKY\nleaf/leaf00.png,leaf\nleaf/leaf01.png,\n")
    task, _ = load_task(source, "target", labels="labels.csv")
    assert (task.counts.labeled, task.counts.unlabeled) == (2, 70)
    assert all(sample.label is None for sample in task.target.select_samples(task.target.unlabeled_rows))
    Path("labels.csv").write_text("path,label\noutside.png,sky\nsky/copy.png,leaf\n")
    with pytest.raises(PrommError, match="two labels"):
        load_task(source, "target", labels="labels.csv")


@pytest.mark.parametrize(("has_source", "other"), [(True, "sky"), (True, "berry"), (False, "berry")])
def test_typo_error_names_nearest_class(source, target, has_source, other):
    arguments = (source if has_source else None, target, None, write_labels("bery", other, "leaf"))
    with pytest.raises(PrommError, match=r"line 2.*'bery'.*'berry'"):
        load_task(*arguments)
    assert "bery" in load_task(*arguments, new_classes=["bery"])[0].classes


def test_typo_in_source_label_file_is_rejected(target):
    shutil.copytree(target / "sky", "sky")
    with pytest.raises(PrommError, match=r"line 5.*'bery'.*'berry'"):
        load_task(write_labels("berry", "berry", "berry", "bery"), target, shots=0)


def test_classes_come_from_target_without_source(target):
    assert load_task(None, target, shots=2)[0].classes.names == ["berry", "leaf", "sky"]
    task, _ = load_task(None, target, labels=write_labels("horse", "house", "NA", "skip"))
    assert (task.classes.names, task.counts.labeled, task.counts.source) == (["horse", "house"], 2, 0)
    with pytest.raises(PrommError, match="two classes or more"):
        load_task(None, target, shots=0)


def test_new_class_overrides_marker(source, target):
    task, _ = load_task(source, target, labels=write_labels("sky", "NA"), new_classes=["NA"])
    assert task.classes.names[-1] == "NA"


def test_labels_without_common_class_are_rejected(source, target):
    with pytest.raises(PrommError, match="No classes in common"):
        load_task(source, target, labels=write_labels("0", "1"))


def test_source_image_in_two_classes_is_excluded(source, target):
    shutil.copytree(source, "source")
    shutil.copy(source / "sky/sky00.png", "source/leaf/copy.png")
    task, _ = load_task("source", target, shots=0)
    assert task.counts.source == 35 and {image.path.name for image in task.skipped} == {"copy.png", "sky00.png"}


def test_source_class_without_readable_image_is_removed(source, target, caplog):
    shutil.copytree(source, "source")
    touch_files("source/cloud/a.png")
    assert load_task("source", target, shots=0)[0].classes.names == ["berry", "leaf", "sky"]
    assert "are removed: cloud" in caplog.text


def test_unreadable_images_are_reported_and_many_are_an_error(source, target, caplog):
    shutil.copytree(target, "target")
    Path("target/sky/empty.jpg").touch()
    Path("target/sky/truncated.png").write_bytes((target / "sky/sky00.png").read_bytes()[:900])
    Path("target/sky/missing.png").symlink_to("nowhere")
    for _ in ("cold cache", "warm cache"):
        skipped = load_task(source, "target", shots=1)[0].skipped
        assert {image.path.stem for image in skipped} == {"empty", "truncated", "missing"}
    assert "truncated.png" in caplog.text
    touch_files(*(f"target/leaf/{index}.png" for index in range(30)))
    with pytest.raises(PrommError, match="33 of 105"):
        load_task(source, "target", shots=1)


def test_pixels_are_never_returned_for_another_digest(source):
    shutil.copy(source / "sky/sky00.png", "a.png")
    store = ImageStore(PREPROCESS, memory_mb=0)
    (sample,), _ = store.check([Sample(Path("a.png"))], "")
    shutil.copy(source / "leaf/leaf00.png", "a.png")
    with pytest.raises(PrommError, match=r"a\.png changed"):
        store.load_pixels(sample)


def test_file_replaced_after_hashing_gets_digest_of_decoded_bytes(source, tmp_path, monkeypatch):
    def hash_then_replace(sample):
        result = compute_sample_digest(sample)
        shutil.copy(replacement, sample.path)
        return result

    replacement = source / "leaf/leaf00.png"
    shutil.copy(source / "sky/sky00.png", "a.png")
    monkeypatch.setenv("PROMM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(image_store, "compute_sample_digest", hash_then_replace)
    store = ImageStore(PREPROCESS, memory_mb=1)
    (sample,), _ = store.check([Sample(Path("a.png"))], "")
    assert sample.digest == compute_sample_digest(Sample(replacement)).digest
    assert np.array_equal(store.load_pixels(sample), PREPROCESS.decode(replacement))
